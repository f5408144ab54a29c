"""Heuristics that classify an array by its name. Only the values or the file's metadata can confirm a match."""

import re
from collections import defaultdict
from collections.abc import Sequence

COMPONENT_ALPHABETS = ("uvw", "xyz", "ijk", "0123456789")
"""The sets of characters that can index a vector's components, in order of precedence."""
GEOGRAPHIC_DIRECTIONS = {"eastward": "x", "northward": "y", "upward": "z", "zonal": "x", "meridional": "y"}
VELOCITY_NAME = re.compile(r"([uvw])|(?:u|v|vel|velocity)[_:-]?([xyz012])|([xyz])[_-]velocity")
POSITION_PATTERN = (
    r"(?:coord(?:inate)?s?|pos(?:ition)?|points?|centroids?|cent(?:er|re)s?|loc(?:ation)?|grid|mesh|axis)"
)
COORDINATE_NAME = re.compile(
    rf"([xyz])(?:\1|{POSITION_PATTERN}|vec|/[a-z]\w*)?|(?:cell)?{POSITION_PATTERN}([xyz0-2])|x([1-3])[vf]"
)
TIME_NAME = re.compile(r"tt?|t(?:vec|span|coordinate)|(?:sim|flow|solution|physical)?times?(?:value|vec)?")
QUALITY_NAME = re.compile(
    r"resid|correl|uncert|confid|quality|peak ?(?:ratio|height)|sig ?2 ?noise|\bs 2 n\b"
    r"|\b(?:corr|unc|err(?:or)?|snr|std)\b|\bsigma [uvw]\b"
)
VECTOR_QUANTITY = re.compile(
    r"\b(?:[uv]|rho[uv]|vel|mom|vort|disp|bcc|grad|wind|force)\b|^[bm] \d$"
    r"|velocit|momentum|vorticity|displacement|acceleration|gradient|magnetic"
)
SCALAR_QUANTITY = re.compile(
    r"\b(?:[ycpt]|y[ik]|rho|alpha|phi|temp|conc)\b"
    r"|species|fraction|scalar|tracer|concentration|temperature|density|pressure|probe|\bmodes?\b"
)
INDEX_NAME = re.compile(
    r"connectivity|topology|\b(?:ids?|gid|idx|index|indices)\b|\b(?:node|cell|element|vertex|point) ?(?:id|number)s?\b"
    r"|^(?:conn|tri|triangles?|quads|tets|simplices|faces?|cells?|elem(?:ent)?s?|nodes?|nv|owner|neighbou?rs?"
    r"|(?:face|edge|cell|element) nodes|partition|(?:mpi )?rank|proc(?:essor)?)(?: \d+)?$"
)


def find_name_index(name: str, names: Sequence[str]) -> int | None:
    """Return the index in `names` of `name`, or else of its only case-insensitive match, or else None."""
    if name in names:
        return names.index(name)
    indices = [index for index, candidate in enumerate(names) if candidate.lower() == name.lower()]
    return indices[0] if len(indices) == 1 else None


def normalise_name(name: str) -> str:
    """Return `name` in lower case, without its group path, spaces or punctuation."""
    return re.sub(r"[-_:.\s\[\]()]", "", name.lower().rpartition("/")[2])


def infer_coordinate_axis(name: str) -> str | None:
    """Return x, y or z if `name` denotes a coordinate along that axis, and otherwise None."""
    match = COORDINATE_NAME.fullmatch(normalise_name(name)) or COORDINATE_NAME.fullmatch(name.lower())
    if not match:
        return None
    prefix, suffix, one_based_index = match.groups()
    if one_based_index:
        return "xyz"[int(one_based_index) - 1]
    return (prefix or suffix).translate(str.maketrans("012", "xyz"))


def is_time_name(name: str) -> bool:
    """Return whether `name` suggests the snapshots' times."""
    return bool(TIME_NAME.fullmatch(normalise_name(name)))


def is_quality_name(name: str) -> bool:
    """Return whether `name` suggests a quality measure, such as a residual, a correlation or an uncertainty."""
    return bool(QUALITY_NAME.search(_separate_words(name)))


def is_index_name(name: str) -> bool:
    """Return whether `name` suggests a mesh's connectivity, or the numbers of its points, cells or partitions."""
    return bool(INDEX_NAME.search(_separate_words(name.rpartition("/")[2])))


def _separate_words(name: str) -> str:
    """Return the words and numbers of `name` in lower case, separated by spaces: "rho u 1" for rhoU_1."""
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)).lower()


def is_flag_name(name: str) -> bool:
    """Return whether `name` suggests a flag that marks vectors as valid or invalid."""
    return bool(re.search(r"flag|status|valid|mask|good|bad|reject|outlier|blank", name, re.IGNORECASE))


def infer_velocity_direction(name: str) -> str:
    """Return x, y or z if `name` alone denotes a velocity component, as u and x-velocity do, and otherwise ""."""
    match = VELOCITY_NAME.fullmatch(name.lower())
    return match[match.lastindex or 0].translate(str.maketrans("uvw012", "xyzxyz")) if match else ""


def group_vector_components(names: Sequence[str]) -> list[dict[int, str]]:
    """Group the `names` that differ only in an axis letter, or in the index of a vector quantity, into vectors.

    Each vector maps the index in `names` of each component to its direction, in the order x, y, z.
    """
    # (alphabet index, prefix, suffix) -> {component character: index in `names`}
    groups: dict[tuple[int, str, str], dict[str, int]] = defaultdict(dict)
    for name_index, name in enumerate(names):
        text = re.sub(
            "|".join(GEOGRAPHIC_DIRECTIONS), lambda match: GEOGRAPHIC_DIRECTIONS[match[0]], name.lower()
        )
        for offset, character in enumerate(text):
            prefix, suffix = text[:offset], text[offset + 1 :]
            for alphabet_index, alphabet in enumerate(COMPONENT_ALPHABETS):
                if character in alphabet and _can_be_component_index(prefix, suffix, alphabet):
                    groups[alphabet_index, prefix, suffix].setdefault(character, name_index)
    ranked_groups = sorted(groups.items(), key=lambda item: (item[0][0], -len(item[1])))
    vectors: list[dict[int, str]] = []
    for (alphabet_index, prefix, _), index_by_character in ranked_groups:
        characters = "".join(sorted(index_by_character))
        indices = [index_by_character[character] for character in characters]
        if any(index in vector for vector in vectors for index in indices):
            continue
        if characters.isdigit() and not _is_numbered_component(names[indices[0]]):
            continue
        if directions := _infer_directions(characters, COMPONENT_ALPHABETS[alphabet_index], prefix):
            vectors.append(dict(zip(indices, directions, strict=True)))
    return vectors


def _is_numbered_component(name: str) -> bool:
    """Return whether the number in `name` indexes a vector, as in u1, and not species or probes, as in Y1.

    The name must be that of a vector quantity, or have an array's subscript, as in D:0, and not be that of a scalar.
    """
    words = _separate_words(name)
    has_subscript = re.search(r"[:\[(]\d", name)
    return bool(VECTOR_QUANTITY.search(words) or (has_subscript and not SCALAR_QUANTITY.search(words)))


def _can_be_component_index(prefix: str, suffix: str, alphabet: str) -> bool:
    """Return whether a character of `alphabet` between `prefix` and `suffix` can index a vector's components.

    One digit of a longer number cannot, nor can one of a tensor's two indices, as in uv or tau_xy.
    """
    neighbours = prefix[-1:] + suffix[:1]
    rest_of_word = re.split("[^a-z]", prefix)[-1] + re.split("[^a-z]", suffix)[0]
    if alphabet == "uvw":
        return not rest_of_word or not set(rest_of_word) <= set(alphabet)
    if alphabet == "xyz":
        return bool(neighbours) and (len(rest_of_word) > 4 or not set(neighbours) & set(alphabet))
    if alphabet == "ijk":
        return bool(neighbours) and not rest_of_word
    return any(map(str.isalpha, prefix)) and not any(map(str.isdigit, neighbours))


def _infer_directions(characters: str, alphabet: str, prefix: str) -> str:
    """Translate the sorted `characters` from `alphabet` to x, y and z. Return "" if they do not form a vector."""
    if alphabet.isdigit():
        alphabet = "012" if "0" in characters else "123"
        if characters[0] != alphabet[0]:
            return ""
    elif alphabet == "uvw" and prefix[-1:].isalpha() and not characters.startswith("uv"):  # such as mu and mw
        return ""
    if len(characters) < 2 or not set(characters) <= set(alphabet):
        return ""
    return characters.translate(str.maketrans(alphabet, "xyz"))
