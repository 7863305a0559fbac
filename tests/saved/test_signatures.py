"""Every call that a release accepted is still accepted, and binds its arguments as it did.

`python -m tests.saved.test_signatures` records the signatures of a new release.
"""

import inspect
import json
from pathlib import Path

import pytest

import skfalkon

RECORD = Path(__file__).with_name("signatures.json")


def signatures():
    """The parameters of each public function, class and method, as inspect prints them."""
    found = {name: getattr(skfalkon, name) for name in skfalkon.__all__}
    for name, public in list(found.items()):
        for method in dir(public) if inspect.isclass(public) else ():
            # What is inherited from scikit-learn follows scikit-learn's version.
            owner = next(c for c in public.__mro__ if method in vars(c))
            function = getattr(public, method)
            ours = owner.__module__.startswith("skfalkon") and not method.startswith(("_", "set_"))
            if ours and callable(function):
                found[f"{name}.{method}"] = function
    return {name: parameters(function) for name, function in found.items()}


def parameters(function):
    plain = (p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values())
    kinds = {"positional": [], "keyword": []}
    for parameter in plain:
        by_name = parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD)
        kinds["keyword" if by_name else "positional"].append(str(parameter))
    return kinds


RELEASED = json.loads(RECORD.read_text("utf-8"))
# The changelog has the upgrade step for each of these. Empty it when a release is recorded.
CHANGED_DEFAULTS = {"AutoFalkonRegressor": {"loss='squared_error'": "loss='auto'"}}


@pytest.mark.parametrize("name", RELEASED)
def test_only_optional_keywords_were_added(name):
    released, now = RELEASED[name], signatures()[name]
    changed = CHANGED_DEFAULTS.get(name, {})
    assert now["positional"] == [changed.get(each, each) for each in released["positional"]]
    assert set(now["keyword"]) >= set(released["keyword"])
    assert all("=" in added for added in set(now["keyword"]) - set(released["keyword"]))


if __name__ == "__main__":
    lines = (f" {json.dumps(name)}: {json.dumps(kinds)}" for name, kinds in signatures().items())
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
