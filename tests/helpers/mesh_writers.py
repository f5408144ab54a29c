"""Writers of one small flow in each mesh format, through VTK or from the format's specification.

Each writes FLOW, the scalars p and q on the lattice Y × X at the times T, and returns the source that reads it.
"""

import json
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pyvista as pv
from vtkmodules import vtkIOXML

T, Y, X = 0.25 * np.arange(1, 5), 0.5 * np.arange(4), 1 + 0.25 * np.arange(5)
FLOW = 1000 + np.random.default_rng(0).random((4, 4, 5, 2))
NAMES = ("p", "q")
POINTS = np.stack([*np.meshgrid(X, Y), np.zeros((4, 5))], -1).reshape(20, 3)
QUADS = np.arange(20).reshape(4, 5)[:-1, :-1].reshape(-1, 1) + np.array([0, 1, 6, 5])


def create_mesh(step, start=0, stop=5):
    """Return the columns from `start` to `stop` of snapshot `step` as an image."""
    mesh = pv.ImageData(spacing=(0.25, 0.5, 1), origin=(1, 0, 0))
    mesh.extent = (start, stop - 1, 0, 3, 0, 0)
    for index, name in enumerate(NAMES):
        mesh.point_data[name] = FLOW[step, :, start:stop, index].ravel()
    return mesh


def write_pvd(names, times=T):
    entries = "".join(
        f'<DataSet timestep="{t}" file="{name}"/>' for t, name in zip(times, names, strict=True)
    )
    Path("a.pvd").write_text(f'<VTKFile type="Collection"><Collection>{entries}</Collection></VTKFile>')
    return "a.pvd"


def write_series(names, times=T):
    files = [{"name": name, "time": float(time)} for name, time in zip(names, times, strict=True)]
    Path("a.vtk.series").write_text(json.dumps({"file-series-version": "1.0", "files": files}))
    return "a.vtk.series"


def write_legacy(binary=True):
    for step in range(4):
        create_mesh(step).cast_to_unstructured_grid().save(f"a{step}.vtk", binary=binary)
    return write_series([f"a{step}.vtk" for step in range(4)])


def write_legacy_ascii():
    return write_legacy(binary=False)


def write_raw_appended():
    for step in range(4):
        writer = vtkIOXML.vtkXMLImageDataWriter()
        writer.SetFileName(f"a{step}.vti")
        writer.SetInputData(create_mesh(step))
        writer.EncodeAppendedDataOff()
        writer.SetCompressorTypeToNone()
        writer.Write()
    return write_pvd([f"a{step}.vti" for step in range(4)])


def write_parallel(suffix, data_type, convert):
    """Write each snapshot as two pieces with `suffix` that share a column, and an index of `data_type`."""
    arrays = "".join(f'<PDataArray type="Float64" Name="{name}"/>' for name in NAMES)
    for step in range(4):
        pieces = ""
        for start in (0, 2):
            image = create_mesh(step, start, start + 3)
            convert(image).save(f"a{step}_{start}.{suffix}")
            pieces += f'<Piece Extent="{start} {start + 2} 0 3 0 0" Source="a{step}_{start}.{suffix}"/>'
        Path(f"a{step}.p{suffix}").write_text(
            f'<VTKFile type="{data_type}"><{data_type} WholeExtent="0 4 0 3 0 0" Origin="1 0 0" Spacing=".25 .5 1">'
            f'<PPointData>{arrays}</PPointData><PPoints><PDataArray type="Float64" NumberOfComponents="3"/></PPoints>'
            f"{pieces}</{data_type}></VTKFile>"
        )
    return write_pvd([f"a{step}.p{suffix}" for step in range(4)])


def write_pvti():
    return write_parallel("vti", "PImageData", lambda image: image)


def write_pvts():
    def convert_image(image):
        grid = image.cast_to_structured_grid()
        grid.SetExtent(image.extent)
        return grid

    return write_parallel("vts", "PStructuredGrid", convert_image)


def write_pvtu():
    return write_parallel("vtu", "PUnstructuredGrid", pv.ImageData.cast_to_unstructured_grid)


def write_multiblock():
    for step in range(4):
        pv.MultiBlock([create_mesh(step, 0, 3), create_mesh(step, 2, 5)]).save(f"a{step}.vtm")
    return write_pvd([f"a{step}.vtm" for step in range(4)])


def write_vtkhdf():
    with h5py.File("a.hdf", "w") as file:
        root = file.create_group("VTKHDF")
        root.attrs.update(Version=[2, 0], Type=np.bytes_("UnstructuredGrid"))
        root.update(NumberOfPoints=[20], NumberOfCells=[12], NumberOfConnectivityIds=[48], Points=POINTS)
        root.update(Connectivity=QUADS.ravel(), Offsets=4 * np.arange(13), Types=np.full(12, 9, "u1"))
        steps = root.create_group("Steps")
        steps.attrs["NSteps"] = 4
        steps.update(Values=T, NumberOfParts=np.ones(4, int))
        for name in ("PartOffsets", "PointOffsets", "CellOffsets", "ConnectivityIdOffsets"):
            steps[name] = np.zeros(4, int)
        for index, name in enumerate(NAMES):
            root[f"PointData/{name}"] = FLOW[..., index].ravel()
            steps[f"PointDataOffsets/{name}"] = 20 * np.arange(4)
    return "a.hdf"


def write_ensight(binary=True):
    def write_items(name, *items):
        with Path(name).open("wb") as file:
            for item in items:
                if isinstance(item, str):
                    file.write(item.encode().ljust(80, b"\0") if binary else f"{item}\n".encode())
                elif (array := np.asarray(item)).dtype.kind == "f":
                    file.write(array.astype("<f4").tobytes()) if binary else np.savetxt(file, array, "%.8e")
                else:
                    file.write(array.astype("<i4").tobytes()) if binary else np.savetxt(
                        file, array, "%10d", ""
                    )

    header = ["C Binary"] * binary + ["flow", "mesh", "node id off", "element id off"]
    write_items(
        "a.geo", *header, "part", [1], "fluid", "coordinates", [20], *POINTS.T, "quad4", [12], QUADS + 1
    )
    for step, index in np.ndindex(4, 2):
        write_items(
            f"a.{NAMES[index]}{step}", "values", "part", [1], "coordinates", FLOW[step, ..., index].ravel()
        )
    Path("a.case").write_text(
        "FORMAT\ntype: ensight gold\nGEOMETRY\nmodel: a.geo\nVARIABLE\n"
        + "".join(f"scalar per node: 1 {name} a.{name}*\n" for name in NAMES)
        + "TIME\ntime set: 1\nnumber of steps: 4\nfilename start number: 0\nfilename increment: 1\n"
        + f"time values: {' '.join(map(str, T))}\n"
    )
    return "a.case"


def write_ensight_ascii():
    return write_ensight(binary=False)


def write_exodus(has_elements=True, times=T, arrays=None):
    arrays = arrays or dict(zip(NAMES, np.moveaxis(FLOW, -1, 0), strict=True))
    with netCDF4.Dataset("a.e", "w", format="NETCDF3_64BIT_OFFSET") as file:
        file.setncatts({"api_version": np.float32(8), "version": np.float32(8), "title": "flow"})
        file.setncatts({"floating_point_word_size": np.int32(8), "file_size": np.int32(1)})
        sizes = {"time_step": None, "num_dim": 2, "num_nodes": 20, "num_nod_var": len(arrays), "len_name": 33}
        if has_elements:
            sizes |= {"num_elem": 12, "num_el_blk": 1, "num_el_in_blk1": 12, "num_nod_per_el1": 4}
        for name, size in sizes.items():
            file.createDimension(name, size)
        if has_elements:
            for name in ("eb_status", "eb_prop1"):
                file.createVariable(name, "i4", ("num_el_blk",))[:] = 1
            file["eb_prop1"].setncattr("name", "ID")
            file.createVariable("connect1", "i4", ("num_el_in_blk1", "num_nod_per_el1"))[:] = QUADS + 1
            file["connect1"].elem_type = "QUAD4"
        file.createVariable("time_whole", "f8", ("time_step",))[:] = times
        for axis, values in zip("xy", POINTS.T, strict=False):
            file.createVariable(f"coord{axis}", "f8", ("num_nodes",))[:] = values
        names = np.array(list(arrays), "S33").view("S1").reshape(-1, 33)
        file.createVariable("name_nod_var", "S1", ("num_nod_var", "len_name"))[:] = names
        for number, values in enumerate(arrays.values(), 1):
            file.createVariable(f"vals_nod_var{number}", "f8", ("time_step", "num_nodes"))[:] = (
                values.reshape(4, 20)
            )
    return "a.e"


def write_exodus_nodes():
    return write_exodus(has_elements=False)


def write_cgns(has_pointers=True):
    def add_node(parent, name, label, data=None):
        node = parent.create_group(name, track_order=True)
        if isinstance(data, str):
            data = np.frombuffer(data.encode(), "i1")
        code = "MT" if data is None else {"i1": "C1", "i4": "I4", "f4": "R4", "f8": "R8"}[data.dtype.str[1:]]
        node.attrs.update(name=np.array(name, "S33"), label=np.array(label, "S33"), type=np.array(code, "S3"))
        node.attrs["flags"] = np.ones(1, "i4")
        if data is not None:
            node[" data"] = data
        return node

    with h5py.File("a.cgns", "w", track_order=True) as file:
        file.attrs.update(name=np.array("HDF5 MotherNode", "S33"), type=np.array("MT", "S3"))
        file.attrs["label"] = np.array("Root Node of HDF5 File", "S33")
        file[" format"] = np.frombuffer(b"IEEE_LITTLE_32\0", "i1")
        add_node(file, "CGNSLibraryVersion", "CGNSLibraryVersion_t", np.array([4.2], "f4"))
        base = add_node(file, "Base", "CGNSBase_t", np.array([2, 2], "i4"))
        iterations = add_node(base, "Iterations", "BaseIterativeData_t", np.array([4], "i4"))
        add_node(iterations, "TimeValues", "DataArray_t", T)
        zone = add_node(base, "Zone", "Zone_t", np.array([[5, 4], [4, 3], [0, 0]], "i4"))
        add_node(zone, "ZoneType", "ZoneType_t", "Structured")
        grid = add_node(zone, "GridCoordinates", "GridCoordinates_t")
        for axis, values in zip("XY", np.meshgrid(X, Y), strict=True):
            add_node(grid, f"Coordinate{axis}", "DataArray_t", values)
        for step in range(4):
            solution = add_node(zone, f"Solution{step}", "FlowSolution_t")
            for index, name in enumerate(NAMES):
                add_node(solution, name, "DataArray_t", FLOW[step, ..., index])
        if has_pointers:
            pointers = (
                np.array([f"Solution{step}".ljust(32) for step in range(4)], "S32").view("i1").reshape(4, 32)
            )
            add_node(
                add_node(zone, "Steps", "ZoneIterativeData_t"),
                "FlowSolutionPointers",
                "DataArray_t",
                pointers,
            )
    return "a.cgns"


def write_xdmf(get_names=lambda step: NAMES, times=T):
    """Write a series as DOLFINx does: without precisions, and with an XInclude namespace that starts with https."""
    with h5py.File("a.h5", "w") as file:
        file.update(points=POINTS[:, :2], cells=QUADS)
        for step, index in np.ndindex(4, 2):
            file[f"{NAMES[index]}/{step}"] = FLOW[step, ..., index].reshape(20, 1)
    grids = "".join(
        f'<Grid><xi:include xpointer="xpointer(/Xdmf/Domain/Grid[1]/*)"/><Time Value="{time}"/>'
        + "".join(
            f'<Attribute Name="{name}"><DataItem Format="HDF" Dimensions="20 1">'
            f"a.h5:/{name}/{step}</DataItem></Attribute>"
            for name in get_names(step)
        )
        + "</Grid>"
        for step, time in enumerate(times)
    )
    Path("a.xdmf").write_text(
        '<Xdmf Version="3.0" xmlns:xi="https://www.w3.org/2001/XInclude"><Domain><Grid Name="mesh">'
        '<Topology TopologyType="Quadrilateral" NumberOfElements="12">'
        '<DataItem Format="HDF" NumberType="Int" Dimensions="12 4">a.h5:/cells</DataItem></Topology>'
        '<Geometry GeometryType="XY"><DataItem Format="HDF" Dimensions="20 2">a.h5:/points</DataItem></Geometry></Grid>'
        f'<Grid GridType="Collection" CollectionType="Temporal">{grids}</Grid></Domain></Xdmf>'
    )
    return "a.xdmf"


def write_xdmf_includes():
    """Write a document for each snapshot, with a plane that selects from one array, and one that includes them all."""
    with h5py.File("a.h5", "w") as file:
        file.update({name: FLOW[..., index] for index, name in enumerate(NAMES)})
    for step, time in enumerate(T):
        attributes = "".join(
            f'<Attribute Name="{name}"><DataItem ItemType="HyperSlab" Dimensions="4 5">'
            f'<DataItem Dimensions="3 3">{step} 0 0 1 1 1 1 4 5</DataItem>'
            f'<DataItem Format="HDF" Dimensions="4 4 5">a.h5:/{name}</DataItem></DataItem></Attribute>'
            for name in NAMES
        )
        Path(f"a{step}.xmf").write_text(
            f'<Xdmf><Domain><Grid><Time Value="{time}"/><Topology TopologyType="2DCoRectMesh" Dimensions="4 5"/>'
            '<Geometry GeometryType="ORIGIN_DXDY"><DataItem Dimensions="2">0 1</DataItem>'
            f'<DataItem Dimensions="2">0.5 0.25</DataItem></Geometry>{attributes}</Grid></Domain></Xdmf>'
        )
    includes = "".join(
        f'<xi:include href="a{step}.xmf" xpointer="xpointer(//Xdmf/Domain/Grid)"/>' for step in range(4)
    )
    Path("all.xmf").write_text(
        '<Xdmf xmlns:xi="http://www.w3.org/2001/XInclude"><Domain>'
        f'<Grid GridType="Collection" CollectionType="Temporal">{includes}</Grid></Domain></Xdmf>'
    )
    return "all.xmf"


def write_xcompact3d():
    """Write raw arrays and a document without a time for each snapshot, as Xcompact3d's visu.f90 does."""
    for step in range(4):
        attributes = ""
        for index, name in enumerate(NAMES):
            FLOW[step, ..., index].tofile(f"{name}-{step}.bin")
            attributes += (
                f'<Attribute Name="{name}" Center="Node"><DataItem Format="Binary" DataType="Float" Precision="8"'
                f' Endian="little" Seek="0" Dimensions="  1  4  5 ">\n  ./{name}-{step}.bin\n</DataItem></Attribute>'
            )
        Path(f"snapshot-{step}.xdmf").write_text(
            '<?xml version="1.0" ?>\n<!DOCTYPE Xdmf SYSTEM "Xdmf.dtd" []>\n<Xdmf Version="2.0"><Domain>'
            '<Topology name="topo" TopologyType="3DCoRectMesh" Dimensions="  1  4  5 "></Topology>'
            '<Geometry name="geo" Type="ORIGIN_DXDYDZ"><!-- Origin --><DataItem Format="XML" Dimensions="3">0 0 1'
            '</DataItem><DataItem Format="XML" Dimensions="3">1. 0.5 0.25</DataItem></Geometry>'
            f'<Grid Name="{step}" GridType="Uniform"><Topology Reference="/Xdmf/Domain/Topology[1]"/>'
            f'<Geometry Reference="/Xdmf/Domain/Geometry[1]"/>{attributes}</Grid></Domain></Xdmf>'
        )
    return "."


def write_nek5000(dtype="<f8", part_count=1):
    """Write two elements of 4×3 points, in alternating order, with the coordinates in the first step only."""
    for step, time in enumerate(T):
        arrays = [np.stack(np.meshgrid(X, Y))] * (step == 0) + [
            FLOW[step, None, ..., index] for index in (0, 1)
        ]
        for part, elements in enumerate(np.split(np.roll([0, 1], step), part_count)):
            header = (
                f"#std {dtype[-1]}  3  4  1 {len(elements):10} {2:10} {time:20.13E} {step:9} {part:6} {part_count:6}"
                f" {'PS01' if step else 'XPS01'}"
            )
            blocks = [array[..., 2 * element : 2 * element + 3] for array in arrays for element in elements]
            Path(f"a{part}.f{step + 1:05}").write_bytes(
                header.ljust(132).encode()
                + np.array(6.54321, f"{dtype[0]}f4").tobytes()
                + (elements + 1).astype(f"{dtype[0]}i4").tobytes()
                + b"".join(block.astype(dtype).tobytes() for block in blocks)
            )
    Path("a.nek5000").write_text(" filetemplate: a%01d.f%05d\n firsttimestep: 1\n numtimesteps: 4\n")
    return "a.nek5000"


def write_nek5000_big_endian_parts():
    return write_nek5000(">f8", part_count=2)


def write_nek5000_without_index():
    Path(write_nek5000()).unlink()
    return "."


def create_fluent_mesh():
    """Return the nodes of the cells that are centred on Y × X, and a row (node, node, cell, cell) for each face."""
    nodes = np.stack(np.meshgrid(np.r_[X, 2.25] - 0.125, np.r_[Y, 2] - 0.25), -1).reshape(-1, 2)
    node_numbers, cell_numbers = np.arange(1, 31).reshape(5, 6), np.pad(np.arange(1, 21).reshape(4, 5), 1)
    faces = [
        (*node_numbers[j, i : i + 2], cell_numbers[j + 1, i + 1], cell_numbers[j, i + 1])
        for j, i in np.ndindex(5, 5)
    ] + [(*node_numbers[j : j + 2, i], *cell_numbers[j + 1, i : i + 2]) for j, i in np.ndindex(4, 6)]
    return nodes, np.array([(a, b, c0, c1) if c0 else (b, a, c1, c0) for a, b, c0, c1 in faces])


def write_fluent_legacy():
    nodes, faces = create_fluent_mesh()
    node_text = "".join(f"{x} {y}\n" for x, y in nodes)
    face_text = "".join(" ".join(f"{number:x}" for number in face) + "\n" for face in faces)
    Path("a.cas").write_text(
        '(0 "fluent")\n(2 2)\n(10 (0 1 1e 0 2))\n(12 (0 1 14 0))\n(13 (0 1 31 0))\n'
        f"(10 (1 1 1e 1 2)(\n{node_text}))\n(12 (2 1 14 1 3))\n(13 (3 1 31 2 2)(\n{face_text}))\n"
        "(39 (2 fluid fluid)())\n(39 (3 interior faces)())\n"
    )
    for step in range(4):
        sections = "".join(
            f"(300 ({section_id} 2 1 0 0 1 20)\n(\n"
            + "\n".join(map(str, FLOW[step, ..., index].ravel()))
            + "\n))\n"
            for index, section_id in enumerate((1, 3))  # pressure and temperature
        )
        Path(f"a-{step:04}.dat").write_text(f'(0 "fluent")\n(33 (20 49 30))\n{sections}')
    return "."


def write_fluent_cff():
    def add_section(file, name, values, count):
        item = file.create_group(name) if values is None else file.create_dataset(name, data=values)
        item.attrs.update(minId=1, maxId=count)
        item.parent.attrs["nSections"] = 1
        return item

    nodes, faces = create_fluent_mesh()
    with h5py.File("a.cas.h5", "w") as file:
        file.create_group("settings")
        mesh = file.create_group("meshes/1")
        mesh.attrs["dimension"] = 2
        for kind, count in (("node", 30), ("cell", 20), ("face", 49)):
            mesh.attrs.update({f"{kind}Offset": 0, f"{kind}Count": count})
            zones = mesh.create_group(f"{kind}s/zoneTopology")
            zones.attrs["nZones"] = 1
            zones.update(
                minId=[1], maxId=[count], id=[1], dimension=[2], cellType=[3], faceType=[2], zoneType=[2]
            )
            zones.update(childZoneId=[0], shadowZoneId=[0], flags=[0], name=np.array([f"{kind}s"], "S9"))
        add_section(mesh, "nodes/coords/1", nodes, 30)
        section = add_section(mesh, "faces/nodes/1", None, 49)
        section.update(nnodes=np.full(49, 2), nodes=faces[:, :2].ravel())
        section["nodes"].attrs["chunkDim"] = 98
        for index in (0, 1):
            add_section(mesh, f"faces/c{index}/1", faces[:, 2 + index], 49)
    for step in range(4):
        with h5py.File(f"a-{step:04}.dat.h5", "w") as file:
            file.create_group("settings")
            file["results/1/phase-1/cells/fields"] = np.array(["SV_P;SV_T;"], "S11")
            for index, name in enumerate(("SV_P", "SV_T")):
                add_section(file, f"results/1/phase-1/cells/{name}/1", FLOW[step, ..., index].ravel(), 20)
    return "."


MESH_WRITERS = [
    write_legacy,
    write_legacy_ascii,
    write_raw_appended,
    write_pvti,
    write_pvts,
    write_pvtu,
    write_multiblock,
    write_vtkhdf,
    write_ensight,
    write_ensight_ascii,
    write_exodus,
    write_exodus_nodes,
    write_cgns,
    write_xdmf,
    write_xdmf_includes,
    write_xcompact3d,
    write_nek5000,
    write_nek5000_big_endian_parts,
    write_nek5000_without_index,
    write_fluent_legacy,
    write_fluent_cff,
]
