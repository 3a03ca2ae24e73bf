"""One self-contained HTML page that answers "did it work?"."""

import base64
import functools
import io
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from PIL import Image

from unbraid.shared.data import write_table
from unbraid.shared.outputs import Outputs
from unbraid.shared.places import hide_folders
from unbraid.shared.processes import on_main
from unbraid.shared.report._animations import write_gif
from unbraid.shared.report._exports import write_json
from unbraid.shared.report._figures import spelt_out
from unbraid.shared.storage import atomic

if TYPE_CHECKING:
    from jinja2 import Template
    from matplotlib.figure import Figure

_THUMBNAIL, _FILM_FPS = 256, 5


class Table(NamedTuple):
    """Text cells under a header, for the page and for the terminal."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""


class Report:
    """A page of sections in the order added, under its warnings. All text is shown as text."""

    def __init__(self, title: str, summary: str = "") -> None:
        self.title, self.summary = title, summary
        self.warnings: list[str] = []
        self._sections: list[dict[str, Any]] = []

    def gallery(
        self,
        title: str,
        header: Sequence[str],
        rows: Sequence[tuple[str, Sequence[Image.Image | Sequence[Image.Image] | None]]],
        note: str = "",
    ) -> None:
        """Add named rows of pictures. Several pictures in one cell play as a film."""
        cells = [
            (name, [_thumbnail(p) if p else None for p in pictures]) for name, pictures in rows
        ]
        self._sections.append({"title": title, "note": note, "header": header, "gallery": cells})

    def figure(self, title: str, figure: "Figure", note: str = "") -> None:
        """Add a plot."""
        data, note = io.BytesIO(), " ".join([note, *spelt_out(figure)]).strip()
        if layout := figure.get_layout_engine():  # `savefig` would draw the plot once more for it
            figure.set_dpi(130)
            layout.execute(figure)
            figure.set_layout_engine(None)
        figure.savefig(data, format="png", dpi=130)
        width = round(figure.get_figwidth() * 96)
        self._sections.append(
            {"title": title, "note": note, "figure": _uri(data, "png"), "width": width}
        )

    def table(self, title: str, table: Table, *, folded: bool = False) -> None:
        """Add a table; a `folded` one opens on a click."""
        self._sections.append(
            {"title": title, "note": table.caption, "table": table, "folded": folded}
        )

    @on_main
    def publish(
        self,
        outputs: Outputs,
        scores: Mapping[str, Any] | None = None,
        tables: Mapping[str, tuple[Sequence[str], Iterable[Sequence[Any]]]] | None = None,
    ) -> None:
        """Write the page, any `metrics.json`, and the header and rows of more tables by name."""
        with outputs.writing_file() as path:
            if scores is not None:
                write_json(path.with_name("metrics.json"), scores)
            for name, (header, rows) in (tables or {}).items():
                write_table(path.with_name(name), header, rows)
            self.save(path)

    def save(self, path: Path) -> None:
        """Write the page. It may be passed on, so it shows no folder of this machine."""
        page = _template().render(
            title=self.title, summary=self.summary, warnings=self.warnings, sections=self._sections
        )
        with atomic(path) as scratch:
            scratch.write_text(page, "utf-8", "backslashreplace")


@functools.cache
def _template() -> "Template":
    from jinja2 import Template

    text = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    made: Template = Template(text, autoescape=True, trim_blocks=True, finalize=_shown)
    return made


def _shown(value: Any) -> Any:
    is_text = isinstance(value, str) and not value.startswith("data:image/")
    return hide_folders(value) if is_text else value


def _thumbnail(picture: Image.Image | Sequence[Image.Image]) -> dict[str, Any]:
    data = io.BytesIO()
    if not isinstance(picture, Image.Image):
        write_gif(data, picture, _FILM_FPS)
        return {"source": _uri(data, "gif"), "tiny": True}
    small = picture.copy()
    small.thumbnail((_THUMBNAIL, _THUMBNAIL))
    tiny = max(small.size) <= 128
    small.save(data, "png" if tiny else "jpeg", quality=85)
    return {"source": _uri(data, "png" if tiny else "jpeg"), "tiny": tiny}


def _uri(data: io.BytesIO, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data.getvalue()).decode()}"
