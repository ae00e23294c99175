"""One image's objects, from the XML of PASCAL VOC."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from rsjax.data.readers.rows import (
    Labels,
    Place,
    Row,
    head,
    parse_box,
    parse_each,
    parse_numbers,
    refuse_crowding,
)
from rsjax.errors import UserError

_ROOT = re.compile(r"<(\w+:)?annotation[\s>/]", re.IGNORECASE)
_WHOLE = re.compile(r"(\d{1,9})(\.0*)?")
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_FLAG_WORDS = {"": "0", "unspecified": "0", "false": "0", "true": "1"}


def parse(path: Path) -> Labels:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    if not content.strip():
        return Labels()
    refuse_crowding(content.count(b"<object>"))
    root = _tree(content, path)
    if root.tag != "annotation":
        cause = f"expected <annotation>, found <{root.tag}>"
        raise _place(root, path).error(cause, "Export the labels as PASCAL VOC.")
    objects = [(_place(element, path).line, element) for element in root.iter("object")]
    labels = parse_each(path, objects, _parse_object)
    owned = {box for _, element in objects for box in element.iter("bndbox")}
    strays = [_place(box, path) for box in root.iter("bndbox") if box not in owned]
    problems = [place.error("a <bndbox> is outside any <object>").problem for place in strays]
    return Labels(labels.rows, [*labels.problems, *problems], _stated_size(root))


def recognises(path: Path) -> bool:
    return _ROOT.search(head(path)) is not None


def _parse_object(element: Element, place: Place) -> list[Row]:
    # Only direct children count: a person's <part> has a name and a box of its own.
    box = _child(element, "bndbox", place.path)
    fields = [_text(_child(box, corner, place.path)) for corner in _CORNERS]
    corners = parse_box(fields, _place(box, place.path))
    name = " ".join(_text(_child(element, "name", place.path)).split())
    if not name:
        raise place.error("the object's <name> is empty")
    difficult = any(_is_set(flag, place.path) for flag in element.findall("difficult"))
    return [Row(place.line, name, corners, difficult)]


def _stated_size(root: Element) -> tuple[int, int] | None:
    """Some tools write 0 or nothing."""
    texts = (root.findtext(f"size/{side}", "").strip() for side in ("width", "height"))
    width, height = (int(m[1]) if (m := _WHOLE.fullmatch(text)) else 0 for text in texts)
    return (width, height) if width and height else None


def _tree(content: bytes, path: Path) -> Element:
    """The tree, with lower-case tags that have no prefix, and each element's line."""
    builder, parser = TreeBuilder(), expat.ParserCreate()

    def start(tag: str, _attributes: object) -> None:
        builder.start(tag.rpartition(":")[2].lower(), {"line": str(parser.CurrentLineNumber)})

    parser.StartElementHandler = start
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(content, True)
    except expat.ExpatError as error:
        cause = f"not valid XML ({expat.ErrorString(error.code)})"
        raise Place(path, error.lineno).error(cause, "Correct it and save it as UTF-8.") from None
    except (LookupError, ValueError):
        raise Place(path, 1).error("unsupported encoding", "Save it as UTF-8.") from None
    return builder.close()


def _place(element: Element, path: Path) -> Place:
    return Place(path, int(element.attrib["line"]))


def _text(element: Element) -> str:
    return (element.text or "").strip()


def _child(parent: Element, tag: str, path: Path) -> Element:
    found = parent.findall(tag)
    if len(found) != 1:
        cause = f"expected one <{tag}> in <{parent.tag}>, found {len(found)}"
        raise _place(parent, path).error(cause)
    return found[0]


def _is_set(flag: Element, path: Path) -> bool:
    text = _text(flag)
    return parse_numbers([_FLAG_WORDS.get(text.lower(), text)], _place(flag, path)) != [0]
