"""Resolves OpenDocument styles."""

from collections.abc import Iterable

from fewrnet.office.elements import get_attribute
from fewrnet.office.package import Element

MAX_STYLE_DEPTH = 16


class StyleSheet:
    """The styles that one part can use: the common styles, and its own automatic styles."""

    def __init__(self, containers: Iterable[Element | None]) -> None:
        self._styles = {
            get_attribute(style, "name"): style
            for container in containers
            if container is not None
            for style in container.iterchildren("{*}style", "{*}page-layout")
        }

    def resolve_properties(self, style_names: Iterable[str], properties_tag: str) -> dict[str, str]:
        """Return the attributes of the `properties_tag` elements by local name. Later styles override earlier ones."""
        properties: dict[str, str] = {}
        for style_name in style_names:
            for style in reversed(self._list_ancestry(style_name)):
                for element in style.iterchildren(f"{{*}}{properties_tag}"):
                    properties |= {str(name).rpartition("}")[2]: str(value) for name, value in element.items()}
        return properties

    def _list_ancestry(self, style_name: str) -> list[Element]:
        styles: list[Element] = []
        while style_name and style_name in self._styles and len(styles) < MAX_STYLE_DEPTH:
            styles.append(self._styles[style_name])
            style_name = get_attribute(styles[-1], "parent-style-name")
        return styles
