"""`plicca traverse`: a picture of how Y changes along each mode."""

from plicca.core.errors import InputError
from plicca.core.settings import check_choice, check_number
from plicca.plots.traversals import STEPS, save_traversal
from plicca.runs.folder import recorded_section
from plicca.runs.opening import new_file, open_model
from plicca.runs.overrides import parse
from plicca.runs.pictures import Scene
from plicca.runs.settings import check_numbers
from plicca.runs.summary import say

_DEFAULTS = {
    "mode": None,
    "steps": None,
    "kind": "pattern",
    "out": None,
    "device": "auto",
}


def main(arguments: list[str]) -> None:
    """Draw the traversals of a run's folder, a model file or a checkpoint."""
    paths, options = parse(arguments, _DEFAULTS, "traverse")
    model, folder = open_model(paths, options["device"], "traverse")
    if not hasattr(model, "traverse"):
        raise InputError(
            f"{paths[0]} holds a {type(model).__name__}, which has no modes to traverse; "
            "its pictures are in the run's figures folder."
        )
    if not model.n_components_:
        raise InputError(
            f"The model in {paths[0]} selected no variable, so it has no mode to draw."
        )
    mode, steps = options["mode"], options["steps"]
    if steps is None:
        steps = recorded_section(folder, "traversal").get("steps", list(STEPS))
    check_numbers("steps", steps)
    check_number("mode", mode, minimum=1, maximum=model.n_components_, integer=True, also=[None])
    out = new_file(options["out"], folder / "traversal.png")
    check_choice("The ending of out", out.suffix.lower(), (".png", ".pdf", ".svg"))
    modes = None if mode is None else [mode - 1]
    save_traversal(
        out,
        model,
        modes,
        steps,
        kind=options["kind"],
        view=Scene.load(folder).view(model),
    )
    say(f"Wrote {out}")
