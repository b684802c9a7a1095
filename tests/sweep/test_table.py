"""`--table`, as spreadsheets and people save it, and `{gpu}`."""

import pytest

from admit.errors import BadRequest
from admit.sweep.definition import Source, define

CLEAN = 'lr,model name\n0.10,"big, é"\n1e-3,007\n'
COMMAND = "train", "{lr}", "{model_name}"


@pytest.fixture
def table(tmp_path):
    def read(data, command=COMMAND, say=print):
        (tmp_path / "t.csv").write_bytes(data if isinstance(data, bytes) else data.encode())
        return define(Source(command, table=str(tmp_path / "t.csv")), say)

    return read


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").rstrip(),
        CLEAN.replace("\n", "\r"),
        "lr\tmodel name\n0.10\tbig, é\n1e-3\t007\n".encode("utf-16"),
        CLEAN.replace("0.10", "\uff10.\uff11\uff10"),
        "sep=;\nlr;model name\n0.10;big, é\n1e-3;007\n",
        'My runs,,\n,,\n LR , Model-Name ,\n0.10 , "big, é" ,\n\n,,\n"1e-3","007",\n',
        ',model_name,lr\n0,"big, é",0.10\n# the second file\n,model_name,lr\n1,007,1e-3\n',
    ],
)
def test_a_table_as_people_save_it_is_the_same_sweep(table, data):
    clean, saved = table(CLEAN), table(data)
    words = [saved.words(trial) for trial in range(saved.total)]
    assert words == [["train", "0.10", "big, é"], ["train", "1e-3", "007"]]
    assert saved.digest == clean.digest


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        ("", "is empty"),
        ("lr,model name\n", "has no rows"),
        ("lr,model\n1,a\n", "has {model_name}, and .* no such column in 'lr,model'"),
        ("lr,lr,model name\n1,2,a\n", "2 columns named lr"),
        ("lr,model name\n1,a\n2,\n", "line 3 of .* no value for model_name"),
        ("lr,model name\n0,1,a\n", "line 2 of .* more cells"),
        ("lr;model name\n0,1;a\n", "line 2 of .* '0,1', which may be a number or a list"),
        ('lr,model name\n1,"a\n2,b\n', "is not CSV"),
        ("lr,model name\n1\u202f000,a\n", "digits are grouped"),
        ("lr,model name\n#DIV/0!,a\n", "a spreadsheet's error"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (b"PK\3\4\0\0", "save it as CSV"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(table, data, complaint):
    with pytest.raises(BadRequest, match=complaint):
        table(data)


def test_a_date_that_a_spreadsheet_may_have_made_is_named_once(table):
    said = []
    assert table("lr\n1-Feb\n3-Apr\n", ("t", "{lr}"), said.append).words(0) == ["t", "1-Feb"]
    assert ["line 2" in warning for warning in said] == [True]


@pytest.mark.parametrize(("label", "warnings"), [("Total", 1), ("GRAND TOTAL:", 1), ("sum", 0)])
def test_a_row_that_may_sum_up_the_others_is_named(table, label, warnings):
    said = []
    assert table(f"model name,lr\na,1\n{label},1\n", say=said.append).total == 2
    assert ["line 3" in warning for warning in said] == [True] * warnings


def test_an_unused_column_is_named_and_is_no_part_of_the_sweep(table):
    said = []
    noted = table(
        "lr,note\n64\\,64,x\n".replace("64\\,64", '"64\\,64"'), ("t", "{lr}"), said.append
    )
    assert noted.values(0) == {"lr": "64,64"}
    assert "doesn't use 'note'" in said[0]
    assert noted.digest == table('lr\n"64\\,64"\n', ("t", "{lr}")).digest


@pytest.mark.parametrize(
    ("count", "visible", "numbers"), [("1", "5", "0"), ("2", "5,7", "0,1"), ("0", "", "-1")]
)
def test_gpu_is_the_device_as_the_trial_must_name_it(tmp_path, count, visible, numbers):
    variables = {"ADMIT_GPU_COUNT": count, "CUDA_VISIBLE_DEVICES": visible}
    command = "env", "CUDA_VISIBLE_DEVICES={gpu}", "train", "--gpu={gpu}", "{{gpu}}"
    (tmp_path / "commands").write_text(" ".join(command))
    expected = f"env CUDA_VISIBLE_DEVICES={visible} train --gpu={numbers} {{gpu}}"
    assert " ".join(define(Source(command, count=1)).words(0, variables)) == expected
    assert define(Source(file=str(tmp_path / "commands"))).words(0, variables)[2] == expected


def test_a_grid_or_a_column_named_gpu_wins(table):
    assert define(Source(("t", "{gpu}"), ("gpu=a100",))).words(0) == ["t", "a100"]
    assert table("gpu\na100\n", ("t", "{gpu}")).words(0) == ["t", "a100"]
