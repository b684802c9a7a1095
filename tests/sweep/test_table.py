"""`--table`, as spreadsheets and people save it, and `{gpu}`."""

import pytest

from admit.errors import BadRequest
from admit.sweep.definition import SweepInput, define

CLEAN = 'lr,model name\n0.10,"big, é"\n1e-3,007\n'
COMMAND = "train", "{lr}", "{model_name}"


@pytest.fixture
def table(tmp_path):
    def read(data, command=COMMAND, say=print, literal=False):
        (tmp_path / "t.csv").write_bytes(data if isinstance(data, bytes) else data.encode())
        return define(SweepInput(command, table=str(tmp_path / "t.csv")), say, literal)

    return read


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").rstrip(),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n1e-3", '\n\ufeff"lr","model name"\n1e-3'),
        CLEAN.replace("\n1e-3", "\n# 0.5,old\n// 0.7,older\n1e-3"),
        f"```csv\n{CLEAN}```\n",
        "| lr | model name |\n|:--|--:|\n| 0.10 | big, é |\n| 1e-3 | 007 |\n",
        " lr | model name\n----+-----\n 0.10 | big, é\n 1e-3 | 007\n",
        "lr\tmodel name\tlr, model name, again\n0.10\tbig, é\n1e-3\t007\n",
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
        ("lr;model name\n0,1;a\n", "line 2 of .* '0,1', which may be a formatted number"),
        ('lr,model name\n1,"a\n2,b\n', "is not CSV"),
        ("lr,model name\n1\u202f000,a\n", "a formatted number"),
        ("lr,model name\n#DIV/0!,a\n", "a spreadsheet's error"),
        ('lr,model name\n1,"a\n2,"b"\n', "line 2 of .* is not CSV"),
        ('lr,model name\n1,"big" one\n', "line 2 of .* is not CSV"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (b"PK\3\4\0\0", "save it as CSV"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(table, data, complaint):
    with pytest.raises(BadRequest, match=complaint):
        table(data)


@pytest.mark.parametrize(
    ("rows", "complaint"),
    [
        *(
            (f"a,1\n{label},1", "line 3 of .* like a sum")
            for label in ("Total", "GRAND TOTAL:", "total", "**Average**", "Total (2 runs)")
        ),
        ("1,1\nSaved on Monday", "line 3 of .* like a sum or a note"),
        ("a,1\n#b,2", "line 3 of .* commented out"),
        ("#a,1\nb,2", "line 2 of .* commented out"),
        *((f"a,{cell}", "line 2 of .* a date") for cell in ("1-Feb", "Mar-12", "02. Jan")),
        ("a,13-16\nb,1/2/2026", "line 3 of .* a date"),
        *(
            (f"a,{cell}", "line 2 of .* spreadsheet's error")
            for cell in ("#SPILL!", "#NAME?", "#¡DIV/0!", "Err:502", "#####", "=SUM(B2:B9)")
        ),
        *(
            (f'a,"{cell}"', "line 2 of .* a formatted number")
            for cell in ("1,000", "1.234,5", "12,34,567", "(1.5)", "1.5-")
        ),
        ("(name),(tokens)\na,1", "line 2 of .* no number"),
    ],
)
def test_a_row_that_is_hardly_a_trial_is_refused_unless_it_is_literal(table, rows, complaint):
    text, command = f"name,size\n{rows}\n", ("t", "{name}", *["{size}"] * ("Saved" not in rows))
    with pytest.raises(BadRequest, match=f"{complaint}.*--literal"):
        table(text, command)
    assert table(text, command, literal=True).total == rows.count("\n") + 1


@pytest.mark.parametrize(
    "column",
    [
        ["mean", "sum", "total"],
        ["Max", "Average"],
        ["#ff0000", "#00ff00"],
        ["2026-01-02", "2026-01-03"],
        ["02.01.2026", "03.01.2026"],
        ["enc-4", "dec-4"],
        ["0.1", "auto", "-"],
        ["1,2,3", "0.1,0.2", "[64,64]", "(3,3)"],
        ["Answer: ", " a", 'say "no" \nor not', "a\\,b"],
        ["same", "same"],
    ],
)
def test_ordinary_cells_are_passed_as_they_are_written(table, column):
    quoted = (cell.replace('"', '""') for cell in column)
    read = table("x,y\n" + "".join(f'"{cell}",1\n' for cell in quoted), ("t", "{x}", "{y}"))
    assert [read.words(trial)[1] for trial in range(read.total)] == column


def test_rows_that_differ_only_in_a_forgotten_column_are_refused(table):
    text = "lr,seed,note\n0.1,1,a\n0.2,1,a\n0.1,2,a\n"
    with pytest.raises(BadRequest, match=r"line 4 of .* only in 'seed', which the command"):
        table(text, ("t", "{lr}"))
    assert table(text, ("t", "{lr}"), literal=True).total == 3


@pytest.mark.parametrize("separator", "\t;|")
def test_a_comma_in_a_heading_cuts_no_value(table, separator):
    text = "prompt, long;seed\na cat, sitting;1\na dog;2\n".replace(";", separator)
    with pytest.raises(BadRequest, match=r"has {prompt}, and .* no such column"):
        table(text, ("t", "{prompt}"))
    assert table("\tprompt\n0\ta cat, sitting\n", ("t", "{prompt}")).words(0)[1] == "a cat, sitting"
    assert table("lr,\tseed\n1,\t2\n", ("t", "{lr}", "{seed}")).words(0) == ["t", "1", "2"]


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
    assert " ".join(define(SweepInput(command, count=1)).words(0, variables)) == expected
    assert define(SweepInput(file=str(tmp_path / "commands"))).words(0, variables)[2] == expected


def test_a_grid_or_a_column_named_gpu_wins(table):
    assert define(SweepInput(("t", "{gpu}"), ("gpu=a100",))).words(0) == ["t", "a100"]
    assert table("gpu\na100\n", ("t", "{gpu}")).words(0) == ["t", "a100"]


def test_an_empty_cell_drops_its_optional_word(table):
    command = "train", "{lr}", "--ckpt={ckpt?}"
    definition = table("lr,ckpt\n1,a.pt\n\n2,\n3\n", command)
    assert [definition.words(trial)[1:] for trial in range(3)] == [
        ["1", "--ckpt=a.pt"],
        ["2"],
        ["3"],
    ]
    with pytest.raises(BadRequest, match=r"line 2 .* no value for lr; fill it in, or write \{lr\?"):
        table("lr,ckpt\n,a.pt\n", command)


def test_an_empty_row_that_could_be_a_trial_is_not_skipped_in_silence(table):
    command = "train", "--ckpt={ckpt?}"
    with pytest.raises(BadRequest, match=r"line 2 .* is empty, and would be skipped"):
        table("ckpt\n\na.pt\n", command)
    assert table("ckpt\na.pt\n\n", command).total == 1
    assert table("run,ckpt\nbase,\n\ntuned,a.pt\n", command).words(0) == ["train"]
