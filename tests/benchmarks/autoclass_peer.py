"""Run NASA's AutoClass C, and evaluate held-out rows under the classes that it saves."""

import re
import shutil

import numpy as np
from scipy import stats

from tests.benchmarks.harness import WORK, MissingPeerError, run_command

SEARCH_PARAMETERS = """max_n_tries = {try_count}
max_duration = {seconds}
interactive_p = false
save_compact_p = false
force_new_search_p = true
n_save = 1
"""


def is_text(column):
    return column.dtype.kind == "U"


def run_search(table, try_count, correlated=False, errors=None, seconds=0):
    """Return the cost, and the text of the best classification. A real attribute with gaps is always independent."""
    if not shutil.which("autoclass"):
        raise MissingPeerError("apt-get install autoclass")
    header, terms = ["num_db2_format_defs 2", f"number_of_attributes {len(table.columns)}", "separator_char ','"], {}
    for number, column in enumerate(table.itercols()):
        if is_text(column):
            header.append(f'{number} discrete nominal "{column.name}" range {len(set(column) - {""})}')
            term = "single_multinomial"
        else:
            header.append(f'{number} real location "{column.name}" error {(errors or {}).get(column.name, 0.001)}')
            complete_term = "multi_normal_cn" if correlated else "single_normal_cn"
            term = "single_normal_cm" if np.isnan(column).any() else complete_term
        terms.setdefault(term, []).append(str(number))
    files = {
        "db2": [
            ",".join("?" if str(cell) in ("", "nan") else str(cell) for cell in cells)
            for cells in table.as_array().tolist()
        ],
        "hd2": header,
        "model": [f"model_index 0 {len(terms)}", *(" ".join([term, *numbers]) for term, numbers in terms.items())],
        "s-params": [SEARCH_PARAMETERS.format(try_count=try_count, seconds=seconds)],
    }
    for path in WORK.glob("peer.*"):
        path.unlink()
    for suffix, lines in files.items():
        (WORK / f"peer.{suffix}").write_text("\n".join(lines) + "\n")
    # Above 1,000 rows it prompts whether to exit, and repeats the prompt forever at the end of input.
    (WORK / "answer").write_text("n\n")
    with (WORK / "answer").open() as answer:
        cost = run_command("autoclass", "-search", *(f"peer.{suffix}" for suffix in files), stdin=answer)
    return cost, (WORK / "peer.results").read_text()


def _parse_numbers(text, label, count):
    """Return the first `count` numbers after the line that starts with `label`."""
    return np.array(re.search(rf"^{label}.*\n((?:.*\n)+)", text, re.MULTILINE)[1].split(maxsplit=count)[:count], float)


def _compute_ln_term(term, attribute_texts, columns):
    """Return each row's ln density under one term of a class."""
    number = int(_parse_numbers(term, "n_term", 2)[1])
    if "mn_cn_params" in term:
        real = np.array([column for column in columns if not is_text(column) and np.isfinite(column).all()]).T
        size = real.shape[1]
        covariance = np.array(re.findall(r"\S+e[+-]\d+", term.split("\ncovariance")[1])[: size**2], float)
        return stats.multivariate_normal(_parse_numbers(term, "means", size), covariance.reshape(size, -1)).logpdf(real)
    if "sm_params" in term:
        translations = attribute_texts[number].split("translations_DS")[1].split("props_DS")[0]
        categories = re.findall(r"^\d+ (.*)$", translations, re.MULTILINE)
        probability = dict(zip(categories, _parse_numbers(term, "val_probs", len(categories)), strict=True))
        probability.pop("?", None)
        total = sum(probability.values())
        return np.log([probability.get(category, total) / total for category in columns[number]])
    mean, sigma = _parse_numbers(term, "weighted_mean", 3)[2], _parse_numbers(term, "sigma", 1)[0]
    return np.nan_to_num(stats.norm(mean, sigma).logpdf(columns[number]))


def compute_ln_joint(results, table):
    """Return ln π_j p(x | j) as (rows, classes). As in discclass, a missing value or an unseen category is omitted."""
    header, *class_texts = re.split(r"^class_DS \d+\n", results, flags=re.MULTILINE)
    attribute_texts, columns = re.split(r"^att_DS \d+\n", header, flags=re.MULTILINE)[1:], list(table.itercols())
    return np.transpose(
        [
            np.log(_parse_numbers(text, "w_j, pi_j", 2)[1])
            + sum(_compute_ln_term(term, attribute_texts, columns) for term in text.split("tparm_DS")[1:])
            for text in class_texts
        ]
    )
