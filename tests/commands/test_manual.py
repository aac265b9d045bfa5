"""The README, the manual and the examples do what they say, and the package installs."""

import inspect
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from annotationlib import Format
from pathlib import Path

import numpy as np
import pytest
from astropy.table import Table

import discclass
from discclass.cli import discclass as tool
from discclass.cli import run
from discclass.cli.manual import build_pages
from tests.helpers import ROOT, read_table

DOCUMENTS = [ROOT / "README.md", *sorted(ROOT.glob("man/*.md"))]
RECIPES = ROOT / "man/first-run.md"
SMALL_SAMPLE_ROWS = 800
OTHER_OPTIONS = {"--help", "--array"}  # of click and of sbatch
ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def find_code_blocks(document, languages="sh|python"):
    """Return (language, code) for each fenced block of those languages, in order."""
    return re.findall(rf"^```({languages})\n(.*?)^```", document.read_text(), re.DOTALL | re.MULTILINE)


def run_shell(script, **variables):
    process = subprocess.run(["bash", "-ec", script], env=ENVIRONMENT | variables, capture_output=True, text=True)
    assert process.returncode == 0 and "Warning" not in process.stderr, process.stderr
    return process.stdout


def run_document(document, capsys):
    """Run a page's code blocks and return their output. Plain discclass commands run in this process, for speed."""
    namespace = {}
    for language, code in find_code_blocks(document):
        if language == "python":
            exec(code, namespace)
        elif commands := parse_plain_commands(code):
            for words in commands:
                assert run(words[1:]) == 0, capsys.readouterr().err
        else:
            print(run_shell(code))
    return capsys.readouterr().out


def parse_plain_commands(script):
    """Return the words of each line, or None if the script needs a shell."""
    if re.search(r"[|$*;&<>]", re.sub(r"'[^']*'", "", script)):
        return None
    commands = [
        words for line in script.replace("\\\n", "").splitlines() if (words := shlex.split(line, comments=True))
    ]
    return commands if all(words[0] == "discclass" for words in commands) else None


@pytest.fixture
def in_sample_data(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "sample_data", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def truncate_sample():
    """Keep only the first rows of the sample, so that fits are quick."""
    catalog = read_table("catalog.fits")[:SMALL_SAMPLE_ROWS]
    catalog.write("catalog.fits", overwrite=True)
    catalog.write("catalog.hdf5", path="catalog", serialize_meta=True, overwrite=True)


@pytest.fixture
def in_small_sample_data(in_sample_data):
    truncate_sample()


def test_the_three_recipes_give_what_they_promise(in_sample_data, capsys):
    output = run_document(RECIPES, capsys)
    stars, targets = Table.read("stars.ecsv"), Table.read("targets.csv")
    true_classes = np.strings.strip(read_table("catalog.fits")["class"])
    assert np.mean(true_classes[stars["ROW"]] == "star") > 0.985
    assert len(stars) > 0.5 * np.sum(true_classes == "star")
    assert len(targets) == 20 and (targets["PSUB_DISTANT"] <= targets["P_QSO"] + 1e-6).all()
    assert np.mean(true_classes[targets["id"]] == "qso") > 5 * np.mean(true_classes == "qso")
    assert float(re.search(r"galaxies: purity ([\d.]+)", output)[1]) > 0.95
    assert Path("target.png").exists() and Path("analysis.pdf").exists()


@pytest.mark.parametrize(
    "document", [path for path in DOCUMENTS if path != RECIPES and find_code_blocks(path)], ids=lambda path: path.name
)
def test_code_in_the_other_documents_runs(document, in_sample_data, capsys):
    # A search among the unexplained rows needs all of them.
    if document.name != "discover.md":
        truncate_sample()
    files_before = set(Path().iterdir())
    output = run_document(document, capsys)
    assert output.strip() or set(Path().iterdir()) > files_before


def test_the_config_example_is_applied(cli):
    Path("example.toml").write_text(find_code_blocks(ROOT / "man/options.md", "toml")[0][1])
    assert "size > 0" in cli("fit catalog.fits -t library.fits --sample 200 --config example.toml -o m.fits")


def test_the_python_reference_has_every_public_name_and_only_real_parameters():
    text = (ROOT / "man/python.md").read_text()
    signatures = dict(re.findall(r"`(?!help)(\w+)\(([\w, *.]*)\)`", text))
    assert signatures.keys() == set(discclass.__all__) - {"DiscclassError"}
    for name, parameters in signatures.items():
        actual = list(inspect.signature(getattr(discclass, name), annotation_format=Format.STRING).parameters)
        documented = re.findall(r"\w+", parameters)
        assert documented == [parameter for parameter in actual if parameter in documented], name


def test_every_help_ends_with_an_example_that_runs(cli, sample):
    for name, command in {"": tool, **tool.commands}.items():
        sample[: None if name == "discover" else SMALL_SAMPLE_ROWS].write("catalog.fits", overwrite=True)
        assert cli(f"{name} --help").rstrip().endswith(command.epilog.splitlines()[-1].strip())
        for line in command.epilog.replace("\\\n", "").splitlines():
            cli(line.removeprefix("discclass"))


def test_links_and_options_in_the_documents_exist():
    options = {
        flag
        for command in tool.commands.values()
        for parameter in command.params
        for flag in (*parameter.opts, *parameter.secondary_opts)
    }
    for document in DOCUMENTS:
        text = document.read_text()
        links = re.findall(r"\]\(([^)#:]+)[)#]", text)
        assert not [link for link in links if not (document.parent / link).exists()], document
        assert set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", text)) <= options | OTHER_OPTIONS, document


def test_the_man_pages_are_current():
    assert {path.name: path.read_text() for path in ROOT.glob("man/*.1")} == build_pages(), "run make man"


@pytest.mark.skipif(not shutil.which("groff"), reason="groff is not installed")
def test_the_man_pages_render():
    assert "--max-iterations" in run_shell(f"groff -man -Tascii -P-cbou '{ROOT}/man/discclass-fit.1'")


def test_shell_completion():
    assert "classify" in run_shell(
        "discclass", _DISCCLASS_COMPLETE="bash_complete", COMP_WORDS="discclass cl", COMP_CWORD="1"
    )
    assert "--refit-alpha" in run_shell(
        "discclass", _DISCCLASS_COMPLETE="bash_complete", COMP_WORDS="discclass classify --re", COMP_CWORD="2"
    )


def test_help_does_not_import_numpy():
    assert run_shell("python -c 'import sys, discclass.cli; print(\"numpy\" in sys.modules)'") == "False\n"


def test_the_sample_is_what_its_script_makes(in_sample_data):
    run_shell("mkdir again; python make_sample.py again")
    regenerated = read_table("again/catalog.fits")
    for committed in (read_table("catalog.fits"), Table.read("catalog.hdf5")):
        assert regenerated.colnames == committed.colnames
        for name in regenerated.colnames:
            actual, expected = regenerated[name], committed[name]
            assert actual.unit == expected.unit
            if actual.dtype.kind == "f":
                # Rounding in BLAS can change which template a few rows are drawn from.
                assert np.isclose(actual, expected, rtol=1e-3, equal_nan=True).mean() > 0.95, "run make_sample.py"
            else:
                assert np.strings.strip(actual.astype(str)).tolist() == np.strings.strip(expected.astype(str)).tolist()


def test_the_make_and_slurm_examples_run(in_small_sample_data):
    run_shell(
        "make -j 2; make --question; echo catalog.fits > tiles.txt; cp catalog.fits "
        "other.fits; echo other.fits >> tiles.txt",
        MAKEFLAGS="",
    )
    run_shell(
        "bash classify.sbatch tiles.txt results/model.fits array", SLURM_ARRAY_TASK_ID="1", SLURM_ARRAY_TASK_COUNT="2"
    )
    assert len(read_table("results/catalog.hdf5.classes.fits")) == SMALL_SAMPLE_ROWS
    assert list(Path("array").iterdir()) == [Path("array/other.fits")]


def test_the_dask_example_runs(in_small_sample_data, cluster):
    assert runpy.run_path("dask_jobs.py")["fit_and_classify"](cluster.scheduler_address, "sdss", ["catalog.fits"]) == 0
    assert len(read_table("results/catalog.fits")) == SMALL_SAMPLE_ROWS


NO_NETWORK = (
    "import sys; sys.addaudithook(lambda event, _: event in ('socket.connect', "
    "'socket.getaddrinfo') and sys.exit(event))"
)


def test_it_installs_from_git_and_works_offline(in_small_sample_data, tmp_path):
    """pip builds a wheel from the committed files, and installs only the declared dependencies."""
    shutil.copytree(ROOT, "source", ignore=shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "demo"))
    run_shell(
        "cd source; git init -q; git add .; git -c user.name=test -c user.email=test@example.invalid commit -qm source"
    )
    run_shell(
        f"python -m venv --without-pip clean; "
        f"python -m pip --python clean/bin/python install -q --no-compile 'git+file://{tmp_path}/source'",
        PYTHONPATH="",
    )
    shutil.rmtree("source")
    (next(Path("clean/lib").glob("python*/site-packages")) / "no_network.pth").write_text(NO_NETWORK)
    run_shell(
        "clean/bin/discclass fit catalog.fits --survey sdss -o m.fits; "
        "clean/bin/discclass classify catalog.hdf5 -m m.fits -o r.parquet",
        PYTHONPATH="",
    )
    assert len(Table.read("r.parquet")) == SMALL_SAMPLE_ROWS
    assert Path("clean/share/man/man1/discclass-fit.1").exists()
    message = run_shell(
        "! clean/bin/discclass classify catalog.fits -m m.fits -o r.fits --scheduler absent.json 2>&1", PYTHONPATH=""
    )
    assert "[cluster]" in message
