"""XMP packets of changed files: the record of the change, and removal of what still holds the mark."""

import re
from contextlib import suppress

from lxml import etree

NOTE = "Visible marks removed by fewrnet"
CONTRIBUTOR = "fewrnet (visible marks removed)"

RDF_NAMESPACE = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
MEDIA_NAMESPACE = "http://ns.adobe.com/xap/1.0/mm/"
EVENT_NAMESPACE = "http://ns.adobe.com/xap/1.0/sType/ResourceEvent#"
DUBLIN_CORE_NAMESPACE = "http://purl.org/dc/elements/1.1/"
RDF = f"{{{RDF_NAMESPACE}}}"  # The prefix of a qualified name in lxml.
EMPTY_PACKET = (
    '<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>'
    f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{RDF_NAMESPACE}"/></x:xmpmeta><?xpacket end="w"?>'
).encode()
BASE64_IMAGE = re.compile(rb"(?:/9j/|iVBORw0KGgo)(?:[A-Za-z0-9+/=\s]++|&#x?\w+;)*+")  # JPEG or PNG.
# Properties that hold a copy of the old image or its text, or that refer to data which is dropped with it.
STALE_PROPERTIES = frozenset(
    f"{{{namespace}}}{name}"
    for namespace, names in {
        "http://ns.adobe.com/xap/1.0/": ("Thumbnails", "PageInfo"),
        "http://ns.adobe.com/xap/1.0/g/img/": ("image",),
        "http://ns.adobe.com/photoshop/1.0/": ("TextLayers",),
        "http://ns.google.com/photos/1.0/image/": ("Data", "Mime"),
        "http://ns.google.com/photos/1.0/camera/": ("RelitInputImageData", "MotionPhoto", "MicroVideo"),
        "http://purl.org/dc/terms/": ("provenance",),
    }.items()
    for name in names
)


def add_history_event(packet: bytes | None) -> bytes:
    """Record in a packet that fewrnet changed its file, and remove `STALE_PROPERTIES`.

    The record is an event in `xmpMM:History`, which every part of PDF/A allows, and an entry in `dc:contributor`,
    which survives PDF/A converters that rewrite the history.

    Args:
        packet: An XMP packet, or None to create one.

    Returns:
        The new packet. A malformed packet keeps the properties that can be recovered from it.
    """
    if (graph := parse_graph(packet or b"")) is None:
        graph = _recover_graph(packet or b"")
    _remove_stale_properties(graph)
    history = _ensure_array(graph, "xmpMM", MEDIA_NAMESPACE, "History", "Seq")
    event = etree.SubElement(history, f"{RDF}li", {f"{RDF}parseType": "Resource"}, nsmap={"stEvt": EVENT_NAMESPACE})
    for name, value in (("action", "edited"), ("softwareAgent", "fewrnet"), ("parameters", NOTE)):
        etree.SubElement(event, f"{{{EVENT_NAMESPACE}}}{name}").text = value
    contributors = _ensure_array(graph, "dc", DUBLIN_CORE_NAMESPACE, "contributor", "Bag")
    if all(item.text != CONTRIBUTOR for item in contributors):
        etree.SubElement(contributors, f"{RDF}li").text = CONTRIBUTOR
    return serialize_graph(graph)


def sanitize_xmp(packet: bytes) -> bytes:
    """Return `packet` without `STALE_PROPERTIES`. It is byte-identical if it has none."""
    if (graph := parse_graph(packet)) is not None:
        return serialize_graph(graph) if _remove_stale_properties(graph) else packet
    graph = _recover_graph(packet)
    return serialize_graph(graph) if _remove_stale_properties(graph) or BASE64_IMAGE.search(packet) else packet


def parse_graph(packet: bytes) -> etree._Element | None:
    """Return the `rdf:RDF` element of a packet, or None if it has none or is not well-formed."""
    try:
        root = etree.fromstring(packet.rstrip(b"\0").strip(), etree.XMLParser(resolve_entities=False, huge_tree=True))
    except etree.XMLSyntaxError:
        return None
    return next(root.iter(f"{RDF}RDF"), None)


def serialize_graph(graph: etree._Element) -> bytes:
    """Return the packet that contains `graph`, an element from `parse_graph`."""
    return etree.tostring(graph.getroottree(), encoding="utf-8", xml_declaration=False)


def _recover_graph(packet: bytes) -> etree._Element:
    """Return a well-formed graph with what can be read of a malformed packet, without its embedded images."""
    # A thumbnail cannot be recognized by its property if the packet does not declare that property's namespace.
    packet = BASE64_IMAGE.sub(b"", packet[max(packet.find(b"<"), 0) :].replace(b"\0", b""))
    root = etree.fromstring(EMPTY_PACKET)
    with suppress(etree.XMLSyntaxError):
        recovered = etree.fromstring(packet, etree.XMLParser(resolve_entities=False, huge_tree=True, recover=True))
        root[0].extend(() if recovered is None else list(next(recovered.iter(f"{RDF}RDF"), ())))
    etree.strip_elements(root, etree.Entity, with_tail=False)
    for element in list(root.iterdescendants("*")):  # A name keeps its prefix only if the prefix is undeclared.
        for name in [name for name in element.keys() if ":" in str(name).rpartition("}")[2]]:  # noqa: SIM118
            del element.attrib[name]
        if ":" in element.tag.rpartition("}")[2] and (parent := element.getparent()) is not None:
            parent.remove(element)
    graph = parse_graph(serialize_graph(root))
    return etree.fromstring(EMPTY_PACKET)[0] if graph is None else graph


def _remove_stale_properties(graph: etree._Element) -> bool:
    is_present = any(
        element.tag in STALE_PROPERTIES or STALE_PROPERTIES & {*element.keys()} for element in graph.iter()
    )
    etree.strip_elements(graph, *STALE_PROPERTIES)
    etree.strip_attributes(graph, *STALE_PROPERTIES)
    return is_present


def _ensure_array(graph: etree._Element, prefix: str, namespace: str, name: str, array_type: str) -> etree._Element:
    """Return the RDF array of a top-level property. A missing property is created, and a scalar becomes an item."""
    tag = f"{{{namespace}}}{name}"
    if (element := graph.find(f"*/{tag}")) is None:
        subject = next((str(description.get(f"{RDF}about", "")) for description in graph.iterfind("*")), "")
        description = etree.SubElement(graph, f"{RDF}Description", {f"{RDF}about": subject}, nsmap={prefix: namespace})
        element = etree.SubElement(description, tag)
        element.text = next((str(other.attrib.pop(tag)) for other in graph.iterfind(f"*[@{tag}]")), None)
    if (array := element.find(f"{RDF}*")) is None:
        array = etree.SubElement(element, f"{RDF}{array_type}")
        if (element.text or "").strip():
            etree.SubElement(array, f"{RDF}li").text, element.text = element.text, None
    return array
