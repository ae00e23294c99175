"""One image's objects, from the XML of PASCAL VOC."""

from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from rsjax.data.readers.rows import Classes, Place, make_objects, parse_box, parse_numbers
from rsjax.errors import UserError
from rsjax.structs import Objects

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_FLAG_WORDS = {"": "0", "unspecified": "0", "false": "0", "true": "1"}


def read_objects(path: Path, classes: Classes) -> Objects:
    root = _parse(path)
    if root.tag != "annotation":
        cause = f"expected <annotation>, found <{root.tag}>"
        raise _place(root, path).error(cause, "Export the labels as PASCAL VOC.")
    boxes, labels, difficult = [], [], []
    for element in root.iter("object"):
        # Only direct children count: a person's <part> has a name and a box of its own.
        box = _child(element, "bndbox", path)
        corners = [_text(_child(box, corner, path)) for corner in _CORNERS]
        boxes.append(parse_box(corners, _place(box, path)))
        name = _child(element, "name", path)
        labels.append(classes.label(_text(name), _place(name, path)))
        difficult.append(any(_is_set(flag, path) for flag in element.findall("difficult")))
    return make_objects(boxes, labels, difficult)


def _parse(path: Path) -> Element:
    """The tree, with lower-case tags that have no prefix, and each element's line."""
    builder, parser = TreeBuilder(), expat.ParserCreate()

    def start(tag: str, _attributes: object) -> None:
        builder.start(tag.rpartition(":")[2].lower(), {"line": str(parser.CurrentLineNumber)})

    parser.StartElementHandler = start
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(path.read_bytes(), True)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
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
