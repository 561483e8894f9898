"""The help texts, and where the configs lie."""

from pathlib import Path
from textwrap import fill

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries the configs inside the package; a clone has them beside it.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"

COMMANDS = {
    "train": "Fit a model to a study, and write its results and a report",
    "traverse": "Draw how Y changes along each mode of a fitted model",
    "apply": "Score new subjects with a fitted model",
    "gather": "Make one table of many runs, such as those of a sweep",
}

_DETAILS = {
    "train": """\
usage: plicca train [KEY=VALUE ...] [--multirun] [--cfg job] [--config-dir FOLDER]

  plicca train experiment=rings out=runs/rings
  plicca train model=vae data.x=people.csv data.y=thickness.csv data.x_id=ID data.y_id=ID \\
      'data.x_columns=[age,iq]' 'data.confounds=[site]' data.groups=family out=runs/study

{models}
{experiments}
  model.NAME=      any argument of the estimator, such as model.n_components=3
  data.NAME=       the files and how to read them: x, y, x_id, y_id, x_columns, missing, mask, ...
  inference.NAME=  n_permutations, n_resamples, learning_curve, ...
  out=             the run's folder; by default a new one under runs/
  seed=, device=   0 and auto by default
  --multirun       one run for each combination of values, as in model=vae,flow seed=0,1,2

The same command resumes a run that was killed. docs/config.md lists every key.""",
    "traverse": """\
usage: plicca traverse RUN [KEY=VALUE ...]

  RUN      a run's folder, a model file or a checkpoint
  mode=    the mode to draw, counted from 1; by default all
  steps=   standard deviations along the mode; by default the run's, or [-2,-1,0,1,2]
  kind=    pattern (the default), or weights for a linear model's canonical direction
  out=     the picture, as .png, .pdf or .svg; by default a new file beside the model
  device=  auto by default""",
    "apply": """\
usage: plicca apply RUN [data.x=FILE] [data.y=FILE] [KEY=VALUE ...]

  plicca apply runs/study data.x=new_people.csv data.y=new_thickness.csv out=new_scores.csv

  RUN         a run's folder, or a model file or checkpoint within it
  data.NAME=  the new files; all else is read as the run read it, unless given here
  out=        the table to write; by default a new file in the run's folder
  device=     auto by default""",
    "gather": """\
usage: plicca gather FOLDER [FOLDER ...] [out=FILE]

  FOLDER  a sweep's folder, or any folder with runs at or below it
  out=    the table to write; by default gathered.csv in the first folder""",
}


def choices(group: str) -> list[str]:
    """The names that `group=` takes."""
    return sorted(path.stem for path in (CONFIGS / group).glob("*.yaml"))


def general_help() -> str:
    """What `plicca --help` prints."""
    commands = "\n".join(f"  {name:<10}{purpose}" for name, purpose in COMMANDS.items())
    return (
        f"usage: plicca COMMAND [ARGUMENT ...]\n\n{commands}\n\n"
        "Start with `plicca train experiment=rings`. `plicca COMMAND --help` says more."
    )


def command_help(command: str) -> str:
    """What `plicca COMMAND --help` prints."""

    def listing(group: str) -> str:
        start = f"  {group}=".ljust(19)
        return fill(", ".join(choices(group)), 99, initial_indent=start, subsequent_indent=" " * 19)

    details = _DETAILS[command].format(models=listing("model"), experiments=listing("experiment"))
    return f"{COMMANDS[command]}.\n\n{details}"
