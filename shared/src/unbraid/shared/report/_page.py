"""One self-contained HTML page that answers "did it work?"."""

import base64
import functools
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from PIL import Image

from unbraid.shared.data import write_table
from unbraid.shared.errors import warnings_so_far
from unbraid.shared.outputs import Outputs
from unbraid.shared.places import hide_folders, private_folders
from unbraid.shared.processes import on_main
from unbraid.shared.report._animations import write_gif
from unbraid.shared.report._exports import write_json
from unbraid.shared.report._figures import change_texts, spelt_out
from unbraid.shared.report._numbers import HEADER, plotted_numbers
from unbraid.shared.report._software import software_sentence
from unbraid.shared.storage import atomic, make_folder

if TYPE_CHECKING:
    from jinja2 import Template
    from matplotlib.figure import Figure

FIGURES = "figures"
"""The folder beside a report that has each of its plots as SVG, and its numbers as CSV."""

_THUMBNAIL = 256  # pixels on the long side
_TINY = 128  # a picture up to this size is shown with sharp pixels
_FILM_FPS = 5
_DPI = 130
_CSS_PIXELS_PER_INCH = 96


@dataclass(frozen=True)
class Plot:
    """A drawn figure: `png` for the page, and `svg` and the rows of its `numbers` for a paper."""

    png: bytes
    svg: bytes
    numbers: list[list[object]]
    width: int
    key: list[str]
    """What each number stands for that replaces a text which the font cannot draw."""


def draw(figure: "Figure") -> Plot:
    """Render a figure in both formats, with one pass of its layout."""
    import matplotlib

    folders = private_folders()
    numbers = [
        [hide_folders(cell, folders) if isinstance(cell, str) else cell for cell in row]
        for row in plotted_numbers(figure)
    ]
    change_texts(figure, lambda text: hide_folders(text, folders))
    key = spelt_out(figure)
    if layout := figure.get_layout_engine():  # each `savefig` would draw the plot once more for it
        figure.set_dpi(_DPI)
        layout.execute(figure)
        figure.set_layout_engine(None)
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=_DPI)
    svg = io.BytesIO()
    # Text stays text in the SVG, so that it can be edited, and the same plot gives the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "unbraid"}):
        figure.savefig(svg, format="svg", metadata={"Date": None})
    width = round(figure.get_figwidth() * _CSS_PIXELS_PER_INCH)
    return Plot(png.getvalue(), svg.getvalue(), numbers, width, key)


class Table(NamedTuple):
    """Text cells under a header, for the page and for the terminal."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""


class Report:
    """A page of sections in the order added. All text is shown as text.

    Attributes:
        warnings: What looks wrong with the result. These come first on the page.
        methods: Sentences on what was done, as a paper would say it. The page ends with them,
            followed by the `settings` and the versions of the software.
        settings: A sentence on the run's settings, which `add_run` fills in.
    """

    def __init__(self, title: str, summary: str = "") -> None:
        self.title = title
        self.summary = summary
        self.warnings: list[str] = []
        self.methods: list[str] = []
        self.settings = ""
        self._sections: list[dict[str, Any]] = []
        self._plots: dict[str, Plot] = {}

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
        """Add a plot. It is also written to `figures/`, as SVG beside a table of its numbers."""
        plot = draw(figure)
        words = re.findall(r"[a-z\d]+", title.lower())
        name = "-".join([f"{len(self._plots) + 1:02d}", *words[:6]])
        self._plots[name] = plot
        self._sections.append(
            {
                "title": title,
                "note": " ".join([note, *plot.key]).strip(),
                "figure": _uri(plot.png, "png"),
                "width": plot.width,
                "file": f"{FIGURES}/{name}",
            }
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
        """Write the page, with its `figures/` beside it. It shows no folder of this machine."""
        folders = private_folders()
        page = _template().render(
            private_folders=folders,
            title=self.title,
            summary=self.summary,
            warnings=self.warnings,
            sections=self._sections,
            notices=self._notices(),
            methods=" ".join(filter(None, [*self.methods, self.settings, software_sentence()])),
        )
        for name, plot in self._plots.items():
            folder = make_folder(path.with_name(FIGURES))
            (folder / f"{name}.svg").write_bytes(plot.svg)
            write_table(folder / f"{name}.csv", HEADER, plot.numbers, quiet=True)
        with atomic(path) as scratch:
            scratch.write_text(page, "utf-8", "backslashreplace")

    def _notices(self) -> list[str]:
        """The warnings that the verb gave on its way, less those that the page has already."""
        tables = (section["table"] for section in self._sections if "table" in section)
        shown = {cell for table in tables for row in table.rows for cell in row}
        shown.update(self.warnings)
        return [message for message in warnings_so_far() if message not in shown]


@functools.cache
def _template() -> "Template":
    from jinja2 import Template, pass_context

    @pass_context
    def shown(context: Mapping[str, Any], value: object) -> object:
        if isinstance(value, str) and not value.startswith("data:image/"):
            return hide_folders(value, context["private_folders"])
        return value

    text = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    template: Template = Template(text, autoescape=True, trim_blocks=True, finalize=shown)
    return template


def _thumbnail(picture: Image.Image | Sequence[Image.Image]) -> dict[str, Any]:
    data = io.BytesIO()
    if not isinstance(picture, Image.Image):
        write_gif(data, picture, _FILM_FPS)
        return {"source": _uri(data.getvalue(), "gif"), "tiny": True}
    small = picture.copy()
    small.thumbnail((_THUMBNAIL, _THUMBNAIL))
    tiny = max(small.size) <= _TINY
    small.save(data, "png" if tiny else "jpeg", quality=85)
    return {"source": _uri(data.getvalue(), "png" if tiny else "jpeg"), "tiny": tiny}


def _uri(data: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
