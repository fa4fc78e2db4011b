import re

import credit
import forecast
import images
import numpy as np
import old_faithful
import pandas as pd
import pricing
import pytest
import sequences
import stars
import stream_parquet

from sktorch_tab.datasets import STAR_TYPES, make_stars

TABLE = make_stars(30, random_state=0)
CSV = TABLE.to_csv(index=False)
HEADER, ROWS = CSV.split("\n", 1)


def figure(pattern, printed):
    return float(re.search(rf"{pattern}: ([\d.]+)", printed)[1])


def pictures(folder):
    return sorted(
        file.stem for file in folder.iterdir() if file.read_bytes().startswith(b"\x89PNG")
    )


@pytest.mark.slow
def test_stars(tmp_path, capsys):
    stars.main(["--out", str(tmp_path)])
    printed = capsys.readouterr().out
    assert figure("Cross-validated accuracy", printed) > 0.97
    assert figure("holdout", printed) > 0.9
    assert all(name in printed for name in STAR_TYPES)
    assert pictures(tmp_path) == ["classic_learning_curves", "confusion_matrix", "learning_curves"]


@pytest.mark.parametrize(
    "text",
    [
        TABLE.to_csv(index=False, sep=";", decimal=","),
        TABLE.to_csv(sep="\t", lineterminator="\r\n"),
        "\ufeff" + CSV,
        f"{HEADER}\n\n,,,,,,\n{ROWS}\n\n",
        f"{HEADER.upper().replace(',', ' , ')}\n{ROWS}",
    ],
    ids=["semicolons", "tabs and an index", "byte-order mark", "blank rows", "untidy header"],
)
def test_stars_as_people_save_them(text, tmp_path):
    path = tmp_path / "stars.csv"
    path.write_text(text, encoding="utf-8")
    pd.testing.assert_frame_equal(
        stars.read_stars(path), TABLE.assign(Color=TABLE["Color"].str.strip())
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"My stars\n{CSV}".encode(), "header"),
        (CSV.encode("utf-16"), "not UTF-8"),
        (TABLE.assign(Temperature="3,068").to_csv().encode(), "Temperature holds '3,068'"),
        (TABLE.assign(Type=9).to_csv().encode(), "Type must be 0 to 5"),
        (TABLE.drop(columns="R").to_csv().encode(), "['R']"),
    ],
)
def test_stars_that_cannot_be_read(content, message, tmp_path, capsys):
    path = tmp_path / "stars.csv"
    path.write_bytes(content)
    with pytest.raises(SystemExit):
        stars.main([str(path)])
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_old_faithful(tmp_path, capsys):
    old_faithful.main(["--out", str(tmp_path)])
    steps = re.findall(r"^ *(\d+) +([\d.]+) +([\d.]+) ", capsys.readouterr().out, re.MULTILINE)
    assert [int(step) for step, *_ in steps] == list(range(20, 201, 20))
    assert list(map(float, steps[-1][1:])) == pytest.approx([0.5693, 0.3492], abs=0.003)
    assert pictures(tmp_path) == ["old_faithful"]


@pytest.mark.slow
def test_the_descent_is_plain_gradient_descent():
    x, y = np.linspace(0, 1, 20), np.linspace(0, 1, 20) ** 2
    (slope, intercept), second, *_ = old_faithful.descend(x, y)
    errors = slope * x + intercept - y
    assert second == pytest.approx(
        (slope - np.mean(errors * x), intercept - errors.mean()), abs=1e-6
    )


@pytest.mark.slow
@pytest.mark.parametrize("example", [sequences, images])
def test_sequences_and_images(example, tmp_path, capsys):
    example.main(["--out", str(tmp_path)])
    printed = capsys.readouterr().out
    assert figure("Test accuracy", printed) > 0.9
    assert printed.count("train_acc") == printed.count("valid_acc") > 1
    assert pictures(tmp_path) == [example.__name__]


@pytest.mark.slow
def test_a_file_of_images_whose_labels_look_like_formulas(tmp_path, capsys):
    y = np.array([r"$\a$", r"$\b$"] * 10)
    X = np.arange(20)[:, None, None] % 2 * np.ones((8, 8))
    np.savez(tmp_path / "data.npz", X_train=X, y_train=y, X_test=X[:4], y_test=y[:4])
    images.main([str(tmp_path / "data.npz"), "--out", str(tmp_path)])
    assert figure("Test accuracy", capsys.readouterr().out) == 1
    assert pictures(tmp_path) == ["images"]


@pytest.mark.slow
def test_streaming(capsys):
    stream_parquet.main(["--megabytes", "4"])
    printed = capsys.readouterr().out
    assert figure("File", printed) >= 16
    assert figure("Test R2", printed) > 0.85


@pytest.mark.slow
def test_forecast(tmp_path, capsys):
    forecast.main(["--out", str(tmp_path)])
    printed = capsys.readouterr().out
    assert figure("Forecast RMSE", printed) < 12
    assert figure("90% band", printed) > 0.7
    assert pictures(tmp_path) == ["forecast"]


@pytest.mark.slow
@pytest.mark.parametrize("columns", [["day", r"$\a$"], ["day", "shop", r"$\a$"]])
def test_a_forecast_of_names_that_look_like_formulas(columns, tmp_path, capsys):
    days = pd.date_range("2024", periods=100).repeat(2)
    table = pd.DataFrame({"day": days, "shop": [r"$\b$", r"$\c$"] * 100, r"$\a$": days.day_of_week})
    table[columns].to_csv(path := tmp_path / "sales.csv", index=False)
    forecast.main([str(path), "--time", "day", "--target", r"$\a$", "--out", str(tmp_path)])
    assert figure("Forecast RMSE", capsys.readouterr().out) < 1
    assert pictures(tmp_path) == ["forecast"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("day,sales\n2024-01-01,1", "['day', 'sales']"),
        ("date,sales\nsoon,1", "soon"),
        ("date,sales\n2024-01-01,many", "many"),
        ("date,sales\n2024-01-01,1", "at least 20"),
    ],
)
def test_a_forecast_that_cannot_be_read(text, message, tmp_path, capsys):
    (path := tmp_path / "sales.csv").write_text(text)
    with pytest.raises(SystemExit):
        forecast.main([str(path)])
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_credit(tmp_path, capsys):
    credit.main(["--out", str(tmp_path)])
    printed = capsys.readouterr().out
    assert figure("Test AUC", printed) > 0.75
    assert len(re.findall(r"^  [+-][\d.]+  \w+ = ", printed, re.MULTILINE)) == 12
    assert pictures(tmp_path) == ["credit"]


@pytest.mark.slow
def test_pricing(tmp_path, capsys):
    pricing.main(["--out", str(tmp_path)])
    printed = capsys.readouterr().out
    assert figure("over predicted", printed) == pytest.approx(1, abs=0.15)
    assert figure("dearest tenth", printed) > 2
    assert pictures(tmp_path) == ["pricing"]


@pytest.mark.slow
@pytest.mark.parametrize(("example", "other"), [(credit, []), (pricing, ["--exposure", "years"])])
def test_reasons_that_look_like_formulas(example, other, tmp_path, capsys):
    rows = np.arange(120)
    table = pd.DataFrame({r"$\a$": rows, "kind": [r"$\b$", r"$\c$"] * 60, "years": 1})
    table.assign(y=rows // 60).to_csv(path := tmp_path / "rows.csv", index=False)
    example.main([str(path), "--target", "y", "--rising", r"$\a$", *other, "--out", str(tmp_path)])
    assert r"$\a$ = " in capsys.readouterr().out
    assert pictures(tmp_path) == [example.__name__]


@pytest.mark.parametrize(
    ("example", "options", "message"),
    [
        (credit, [], "['default'] must be among"),
        (credit, ["--target", "claims"], "two values"),
        (pricing, ["--rising", "area"], "area"),
        (pricing, ["--rising", "engine_kw", "--falling", "engine_kw"], "both"),
        (pricing, ["--exposure", "claim_free_years"], "above zero"),
    ],
)
def test_policies_that_cannot_be_modelled(example, options, message, tmp_path, capsys):
    pricing.make_policies(200).to_csv(path := tmp_path / "rows.csv", index=False)
    with pytest.raises(SystemExit):
        example.main([str(path), *options])
    assert message in capsys.readouterr().err
