"""The binary formats that have no reader, each with its name and a way to convert it."""

from bench.data.readers.format_detection import RAW_SUFFIX

SAVE_ARRAYS = "and save the arrays with numpy.savez"
ADVICE_BY_SUFFIXES = {
    ".plt .szplt": "a binary Tecplot file; write it as ASCII .dat, with Tecplot's File > Write Data",
    ".vc7 .im7 .imx .ims": f"a DaVis file; export it from DaVis as text, or load it with lvpyio {SAVE_ARRAYS}",
    ".xlsx .xlsm .xlsb .xls .ods": "an Excel or OpenDocument workbook; save the sheet as CSV",
    ".pkl .pickle .joblib": f"a pickle, which can run code; if you trust it, load it in Python {SAVE_ARRAYS}",
    ".bp .bp4 .bp5": f"ADIOS2 output; open it in ParaView and save it as .pvd, or load it with adios2 {SAVE_ARRAYS}",
    ".zip .tar .gz .tgz .bz2 .xz .7z .rar .zst": "an archive or a compressed file; extract it, and give its contents",
    ".e.N.M": "one piece of a decomposed Exodus file; join the pieces with SEACAS's `epu --auto`, and give the result",
    ".hdf4 .h4": "an HDF4 file; convert it with h4toh5",
    ".outb": "binary OpenFAST output; set OutFileFmt to 1 for a text .out file, or convert it with openfast_toolbox",
    ".feather .arrow": "an Arrow file; load it with pandas.read_feather, and save it with to_csv or to_parquet",
    ".tdms": f"a LabVIEW TDMS file; load it with npTDMS {SAVE_ARRAYS}",
    ".jld2 .rds .rdata .sav": "a file of Julia, R or IDL objects; save the arrays from that program as NetCDF or HDF5",
    ".sim .ccm .trn .res": "a STAR-CCM+ or CFX file; export the solution from that program as EnSight Gold or CGNS",
    ".mph": "a COMSOL model; export the solution as a spreadsheet or as .vtu, with Results > Export > Data",
    ".silo": "a Silo file; export it from VisIt as VTK",
    ".png .jpg .jpeg .tif .tiff .bmp .gif .avi .mp4": f"an image or video; load its frames with imageio {SAVE_ARRAYS}",
    RAW_SUFFIX: (
        "raw binary data, or a binary format that has no reader. If it is raw, load it with"
        " numpy.fromfile(path, dtype).reshape(shape), and save it with numpy.save"
    ),
}
ADVICE_BY_UNREAD_SUFFIX = {
    suffix: advice for suffixes, advice in ADVICE_BY_SUFFIXES.items() for suffix in suffixes.split()
}
