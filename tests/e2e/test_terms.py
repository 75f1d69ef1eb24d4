"""Findings in the program's terms, and views in deep mode, with a whole PyTorch and Triton."""

import json

import pytest
from conftest import CUSHADOW, PROGRAMS, PYTHON
from marked import bugs_in, check_bug, check_fix

TERMS, VIEWS, INDICES, CUPY = (
    PROGRAMS / f"{name}.py" for name in ("terms", "views", "indices", "cupy_terms")
)
DEEP = ["--mode=deep"]

pytestmark = pytest.mark.unsanitized


@pytest.mark.parametrize("name", bugs_in(TERMS))
def test_a_finding_has_the_programs_terms(whole, name):
    check_bug(whole, TERMS, name)
    check_fix(whole, TERMS, name, options=DEEP)


@pytest.mark.parametrize("name", bugs_in(VIEWS))
def test_deep_mode_finds_what_leaves_a_view(whole, name):
    check_bug(whole, VIEWS, name, options=DEEP)
    check_fix(whole, VIEWS, name, options=DEEP)


@pytest.mark.parametrize("name", bugs_in(CUPY))
def test_cupys_arrays_are_views(run, name):
    if not run.is_gpu:
        run.environment["PYTHONPATH"] += f":{PROGRAMS / 'stand_ins'}"
    check_bug(run, CUPY, name, options=DEEP)
    check_fix(run, CUPY, name, options=DEEP)


def test_the_preload_and_pytest_take_deep_mode(fake):
    fake.environment["PYTHONPATH"] += f":{PROGRAMS / 'stand_ins'}"
    preloaded = fake.preloaded(PYTHON, CUPY, "rows", "bug", options="mode=deep")
    assert (preloaded.status, "cushadow: view-out-of-bounds" in preloaded.stderr) == (1, True)
    test = "import cupy_terms, driver\ndef test_it():\n    driver.Gpu(); cupy_terms.rows(True)"
    (fake.folder / "test_it.py").write_text(test)
    command = PYTHON, "-m", "pytest", "--cushadow", "test_it.py"
    assert fake.native(*command).status == 0
    tested = fake.native(*command, "--cushadow-options=mode=deep")
    assert (tested.status, "view-out-of-bounds write" in tested.stdout) == (1, True), tested.stdout
    assert "test_it.py:3 in test_it" in tested.stdout and "pluggy/" not in tested.stdout


def test_an_extensions_stack_has_no_templates_of_pytorchs(whole):
    result = whole.checked(whole.python, TERMS, "operator_of_extension", "bug")
    assert "::Fill(" in result.stderr and "c10::impl" not in result.stderr, result


def test_full_mode_goes_by_the_storage(whole):
    result = whole.checked(whole.python, VIEWS, "fused_columns", "bug")
    assert (result.status, result.findings, result.all_checked) == (0, [], True), result


def test_calls_may_use_the_views_that_they_make(whole):
    native = whole.unchecked(whole.python, VIEWS, "legal_uses")
    result = whole.checked(whole.python, VIEWS, "legal_uses", options=DEEP)
    assert (result.status, result.findings, result.stdout) == (0, [], native.stdout), result
    assert native.status == 0 and result.all_checked


def test_every_format_has_the_terms(whole):
    result = whole.checked(whole.python, TERMS, "late_step", "bug")
    headline = "out-of-bounds read in add_one: x_ptr[3, 0] of float32[3, 8]"
    assert f"{headline}\n  in blocks.2 (Block), at step 6\n" in result.stderr
    log = whole.log.rename(whole.folder / "kept.jsonl")
    page = whole.native(CUSHADOW, "report", "--format=html", log).stdout
    assert headline in page and '<td class="unowned access" title="x_ptr[3, 0]">' in page
    sarif = json.loads(whole.native(CUSHADOW, "report", "--format=sarif", log).stdout)
    properties = sarif["runs"][0]["results"][0]["properties"]
    assert (properties["module"], properties["step"]) == ("blocks.2", 6)
    assert properties["tensor"] == result.finding["tensor"]


def test_watch_mode_knows_module_step_and_shape(whole):
    found = whole.checked(whole.python, TERMS, "weight", "bug", options=["--mode=watch"]).finding
    assert (found["module"], found["tensor"]["name"]) == ("blocks.2", "blocks.2.scale")


def test_a_compiled_function_is_no_place(whole):
    result = whole.checked(whole.python, TERMS, "compiled", "bug")
    own = [frame for frame in result.finding["stack"] if frame["file"] == str(TERMS)]
    assert own[0]["source"].endswith("# CULPRIT"), result
    (replaced,) = [frame for frame in result.finding["stack"] if "compiled" in frame]
    assert replaced["function"].endswith("overrun") and replaced["compiled"]["file"] == str(TERMS)
    assert "<string>" not in result.stderr and "torch.compile made of" in result.stderr


def test_the_rule_for_a_frameworks_kernel_spares_other_lines(whole):
    command = whole.python, TERMS, "stock_operator", "bug"
    rule = whole.checked(*command).finding["suppression"]
    kind, line, _kernel = rule.split(" && ", 2)
    assert kind == "kind:use-after-free" and line.startswith("line:^terms.py:")
    assert whole.checked(*command, options=[f"--suppress={rule}"]).summary["suppressed"] == 1
    elsewhere = rule.replace(line, "line:^terms.py:1$")
    assert whole.checked(*command, options=[f"--suppress={elsewhere}"]).status == 1


@pytest.mark.parametrize(
    ("name", "operator", "index"),
    [
        ("embedding", "aten::embedding", 50),
        ("embedding", "aten::embedding", -1),
        ("embedding", "aten::embedding", 1 << 40),
        ("embedding_late", "aten::embedding", 53),
        ("gather_after_many_launches", "aten::gather", 53),
        ("embedding_of_few", "aten::embedding", 53),
        ("embedding_by_int32", "aten::embedding", -7),
        ("subscript", "aten::index", -51),
        ("index_put", "aten::index_put_", 53),
        ("gather", "aten::gather", 53),
        ("scatter", "aten::scatter_", 53),
        ("index_add", "aten::index_add_", 53),
        ("take", "aten::take", 53),
        ("loss", "aten::nll_loss_nd", 53),
        ("compiled", None, 53),
    ],
)
def test_a_bad_index_is_named_with_its_bound(whole, name, operator, index):
    result = whole.checked(whole.python, INDICES, name, index)
    found = result.finding
    assert (found["kind"], found.get("operator")) == ("device-assert", operator), result
    assert found["bad_index"] == {"value": index, "bound": 50}, result
    assert found.get("module") == ("embed" if name == "embedding" else None)
    assert result.stderr.count("Assertion") == 1, result


def test_a_good_index_passes(whole):
    result = whole.checked(whole.python, INDICES, "embedding", 49)
    assert (result.status, result.findings, result.all_checked) == (0, [], True), result
