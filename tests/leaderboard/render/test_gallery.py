"""The gallery of mistakes in a real browser, from real runs. Captions are held against the data's own files."""

import base64
import io
import json
import re
import shutil
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from mmengine.structures import InstanceData
from PIL import Image
from selenium.webdriver.common.by import By

from ge2ae.data import digits, synthetic
from ge2ae.data.factory import read_dataset
from ge2ae.evaluation.box_head import Ge2AEBoxHead
from ge2ae.leaderboard.board import read_board
from ge2ae.leaderboard.render import gallery, html
from ge2ae.records.outcomes import read_outcomes, write_outcomes
from tests.helpers.browsing import boxes, choices, find, menu, shown, texts
from tests.helpers.support import ge2ae, noise, save_distinct, save_image

pytestmark = pytest.mark.slow
ODD_CLASS = "<img src=x> & 'é'"
SVG = "{http://www.w3.org/2000/svg}"


def train(config, encoder, data, folder, *options):
    inputs = ["--encoder", encoder, "--data-root", data, "--work-dir", folder]
    assert ge2ae("train", config, *inputs, *options, "--cfg-options", "image_size=32") == 0
    return folder


def page_file(out, *inputs):
    assert ge2ae("leaderboard", *inputs, "--out", out / "board.html") == 0
    return out / "board.html"


def opened(page, name):
    page.find_element(By.XPATH, f"//section[@data-table]//tr[th='{name}']//button").click()
    return page


def pixels(address):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2]))), float)


def cards(page, within="#mistakes"):
    """Each card's path, the lines of its caption, and its pictures by their names, once all are shown."""
    for more in shown(page, ".more"):
        more.click()
    script = """return [...document.querySelectorAll(arguments[0])].map((card) => ({
      path: card.querySelector(".path").textContent,
      lines: [...card.querySelectorAll(".answers p:not(.path)")].map((line) => line.textContent),
      pictures: Object.fromEntries([...card.querySelectorAll("img")].map((image) => [image.alt, image.src])),
    }))"""
    return page.execute_script(script, f"{within} .mistake")


def drawing(card, name):
    return ElementTree.fromstring(unquote(card["pictures"][name].partition(",")[2]))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = synthetic.generate(tmp_path_factory.mktemp("data"), {"train": 16, "val": 60})["classes"]
    for split in ("train", "val"):
        (root / split / "star").rename(root / split / ODD_CLASS)
    return root


@pytest.fixture(scope="module")
def probes(data, encoder_file, tmp_path_factory):
    """The runs of two encoders. They were made from a copy of the data, which is gone."""
    folder = tmp_path_factory.mktemp("probes")
    copy = shutil.copytree(data, tmp_path_factory.mktemp("copy") / data.name)
    for name, source in {"a": encoder_file, "b": "random:micro"}.items():
        train("classification/knn_quick.py", f"{name}={source}", copy, folder / name)
    shutil.rmtree(copy)
    return folder


def answers(run, data):
    """By each scored image's path: its class, the predicted one, and the confidence."""
    dataset = read_dataset("classes", data)
    paths = [sample["img_path"].removeprefix(f"{data}/") for sample in dataset.eval.samples]
    return {
        path: (path.split("/")[1], dataset.classes[each["predicted"][0, 0]], float(each["confidence"][0]))
        for path, each in zip(paths, read_outcomes(run / "outcomes.npz"), strict=True)
    }


def assert_shows_its_file(card, data):
    picture = pixels(card["pictures"][card["path"]])
    files = sorted(data.glob("val/*/*.png"))
    nearest = min(files, key=lambda file: abs(np.asarray(Image.open(file)) - picture).mean())
    assert nearest == data / card["path"]


def test_the_worst_mistakes_come_first_each_with_its_own_caption(probes, data, visit, tmp_path):
    page = opened(visit(page_file(tmp_path, probes)), "a")
    wrong = {path: each for path, each in answers(probes / "a", data).items() if each[0] != each[1]}
    assert texts(page, ".showing")[0].startswith(f"Showing 12 of {len(wrong)} images with a mistake")
    assert len(shown(page, ".mistake")) == 12
    found = cards(page)
    assert {card["path"] for card in found} == wrong.keys()
    confidences = [wrong[card["path"]][2] for card in found]
    assert confidences == sorted(confidences, reverse=True) and confidences[0] > confidences[-1]
    for card in found:
        truth, predicted, confidence = wrong[card["path"]]
        assert card["lines"][0] == f"truth: {truth}"
        name, percent = re.fullmatch(r"prediction: (.*) \(>?(\d+)%\)", card["lines"][1]).groups()
        assert (name, int(percent)) == (predicted, pytest.approx(100 * confidence, abs=1))
        assert_shows_its_file(card, data)
    assert any(ODD_CLASS in card["path"] for card in found)
    assert texts(page, ".showing")[0].startswith(f"Showing {len(wrong)} of {len(wrong)} images with a mistake")
    find(page, ".mistake button").click()
    assert find(page, "#enlarged-title").text == found[0]["path"]
    assert texts(page, "#enlarged .answers p") == found[0]["lines"]


def test_each_confusion_opens_its_images_and_the_address_keeps_that(probes, data, visit, tmp_path):
    page = opened(visit(page_file(tmp_path, probes)), "a")
    known = answers(probes / "a", data)
    assert len(shown(page, ".confusion")) > 3
    for opener in shown(page, ".confusion"):
        pair = tuple(opener.text.split(" → "))
        opener.click()
        assert 0 <= boxes(page, ".mistake")[0]["top"] < 900
        assert {card["path"] for card in cards(page)} == {path for path, each in known.items() if each[:2] == pair}
    before = cards(page)
    page.refresh()
    assert cards(page) == before
    find(page, "#details form button").click()
    assert menu(opened(page, "b"), "mistakes-menu").first_selected_option.text == "Worst mistakes"


def test_two_encoders_disagree_on_exactly_the_images_that_one_has_right(probes, data, visit, tmp_path):
    page = opened(visit(page_file(tmp_path, probes)), "a")
    menu(page, "mistakes-menu").select_by_visible_text("Disagreements with b")
    a, b = answers(probes / "a", data), answers(probes / "b", data)
    right_a, right_b = ({path for path, each in run.items() if each[0] == each[1]} for run in (a, b))
    assert right_a - right_b and right_b - right_a
    assert texts(page, ".counts li") == [
        f"{len(right_a - right_b)} Only a is right",
        f"{len(right_b - right_a)} Only b is right",
        f"{len(a.keys() - right_a - right_b)} Both are wrong",
        f"{len(right_a & right_b)} Both are right",
    ]
    for number, expected in enumerate((right_a - right_b, right_b - right_a), 1):
        found = cards(page, f"#mistakes-body section:nth-of-type({number})")
        assert {card["path"] for card in found} == expected
        for card in found:
            truth, first, _ = a[card["path"]]
            said = [line.rpartition(" (")[0] for line in card["lines"][1:]]
            assert [card["lines"][0], *said] == [f"truth: {truth}", f"a: {first}", f"b: {b[card['path']][1]}"]
            assert_shows_its_file(card, data)


def test_outcomes_in_another_order_are_not_compared(probes, visit, tmp_path):
    runs = shutil.copytree(probes, tmp_path / "runs")
    shutil.rmtree(runs / "b/samples")
    write_outcomes(read_outcomes(runs / "b/outcomes.npz")[::-1], runs / "b/outcomes.npz")
    page = opened(visit(page_file(tmp_path, runs)), "a")
    assert cards(page) and "Disagreements with b" not in choices(page, "mistakes-menu")


def test_a_run_of_an_earlier_release_keeps_its_samples_and_is_compared(probes, visit, tmp_path):
    runs = shutil.copytree(probes, tmp_path / "runs")
    shutil.rmtree(runs / "b/samples/mistakes")
    (runs / "a/samples/mistakes" / next(runs.glob("a/samples/mistakes/*.jpg")).name).unlink()
    page = opened(visit(page_file(tmp_path, runs)), "b")
    assert len(shown(page, ".sample img")) == 4
    menu(page, "mistakes-menu").select_by_visible_text("Disagreements with a")
    assert texts(page, ".showing")[1].startswith("The page has no picture of the")
    assert cards(page) and all(card["lines"][1].startswith("b: ") for card in cards(page))


def test_a_confusion_of_a_later_seed_opens_that_runs_images(encoder_file, visit, tmp_path):
    names = (f"{split}/{name}/{n}.png" for split in ("train", "val") for name in "abcdefghij" for n in range(3))
    data = save_distinct(tmp_path / "data", *names)
    known = []
    for seed in (0, 1):
        options = [f"--seed={seed}", "--data-option=shots=1"]
        run = train("classification/few-shot_quick.py", f"a={encoder_file}", data, tmp_path / str(seed), *options)
        known.append(answers(run, data))
    page = opened(visit(page_file(tmp_path, tmp_path)), "a")
    seeds = set()
    for opener in shown(page, ".confusion"):
        opener.click()
        seed = int(re.search(r"transfer seed (\d)", texts(page, ".showing")[0])[1])
        expected = {path for path, each in known[seed].items() if " → ".join(each[:2]) == opener.text}
        assert {card["path"] for card in cards(page)} == expected != set()
        seeds.add(seed)
    assert seeds == {0, 1}
    menu(page, "mistakes-menu").select_by_index(1)
    assert {card["path"] for card in cards(page)} == {path for path, each in known[1].items() if each[0] != each[1]}


def test_each_image_is_embedded_once_and_none_without_pictures(probes, tmp_path):
    text = page_file(tmp_path, probes).read_text()
    files = [path.read_bytes() for path in probes.glob("*/samples/mistakes/*.jpg")]
    assert len(set(files)) < len(files)
    assert {text.count(base64.b64encode(each).decode()) for each in files} == {1}
    assert ge2ae("leaderboard", probes, "--out", tmp_path / "team.zip") == 0
    for inputs in ([probes, "--no-pictures"], [tmp_path / "team.zip"]):
        text = page_file(tmp_path, *inputs).read_text()
        assert "base64" not in text and not re.search(r"\d{4}\.png", text)


@pytest.mark.parametrize("bound", [60_000, 120_000])
def test_the_cells_share_the_bound(bound, probes, visit, tmp_path, monkeypatch):
    runs = shutil.copytree(probes, tmp_path / "runs")
    for record in probes.glob("*/result.json"):  # A second table, of other pictures.
        copy = shutil.copytree(record.parent, runs / f"{record.parent.name}2")
        content = json.loads(record.read_text())
        (copy / record.name).write_text(json.dumps(content | {"task": "linear", "run_key": f"{content['run_key']}2"}))
        for path in copy.rglob("*.jpg"):
            Image.open(path).rotate(180).save(path, quality=80)
    monkeypatch.setattr(gallery, "MAX_BYTES", bound)
    board = read_board([runs])
    size = len(html.render(board).encode())
    board.pictures = False
    assert 0.8 * bound < size - len(html.render(board).encode()) <= bound
    page = visit(page_file(tmp_path, runs))
    counts = []
    for opener in shown(page, ".sheet[data-table] td:nth-child(2) button"):
        opener.click()
        found = cards(page)
        count, total = map(int, re.match(r"Showing (\d+) of (\d+)", texts(page, ".showing")[0]).groups())
        assert 0 < count == len(found) < total
        counts.append(count)
        find(page, "#details form button").click()
    assert len(counts) == 4 and max(counts) <= 3 * min(counts)


@pytest.mark.parametrize("width", [360, 1400])
def test_it_fits_the_dialog(width, probes, visit, tmp_path):
    page = opened(visit(page_file(tmp_path, probes), width), "a")
    for label in choices(page, "mistakes-menu")[:3]:
        menu(page, "mistakes-menu").select_by_visible_text(label)
        (frame,) = boxes(page, "#details-body")
        assert all(
            frame["left"] <= box["left"] and box["right"] <= frame["right"] for box in boxes(page, "#mistakes *")
        )
        assert min(box["width"] for box in boxes(page, ".mistake img")) > 140


def test_missed_objects_and_false_ones_are_marked_where_they_are(shapes, encoder_file, visit, tmp_path, monkeypatch):
    def predict(self, maps, samples, **keywords):
        """Find each image's first object, and add a false one and one that is too unsure to count."""
        return [
            InstanceData(
                bboxes=torch.tensor([each.instances[0]["bbox"], [0, 0, 8, 4], [9, 9, 12, 12]]),
                labels=torch.tensor([each.instances[0]["bbox_label"], 0, 0]),
                scores=torch.tensor([0.9, 0.6, 0.2]),
            )
            for each in samples
        ]

    monkeypatch.setattr(Ge2AEBoxHead, "predict", predict)
    root = synthetic.generate(tmp_path, {"train": 4, "val": 8})["instances"]
    coco = json.loads((root / "val/instances.json").read_text())
    further = {"image_id": 5, "id": 99, "bbox": [50, 52, 10, 6], "area": 60}
    coco["annotations"].append(coco["annotations"][0] | further)
    (root / "val/instances.json").write_text(json.dumps(coco))
    train("detection/frozen-det_smoke.py", f"a={encoder_file}", root, tmp_path / "run")
    page = opened(visit(page_file(tmp_path, tmp_path / "run")), "a")
    missed = []
    for card in cards(page):
        objects = [each["bbox"] for each in coco["annotations"] if each["image_id"] == int(card["path"][4:8])]
        assert card["lines"][1] == f"prediction: 1 found, {len(objects) - 1} missed, 1 false"
        picture = drawing(card, "prediction")
        scale = 64 / float(picture.get("width"))
        styles = set()
        for kind, expected in {"found": objects[:1], "missed": objects[1:], "false": [[0, 0, 8, 4]]}.items():
            marked = picture.findall(f"{SVG}rect[@class='{kind}']")
            places = [[scale * float(each.get(key)) for key in ("x", "y", "width", "height")] for each in marked]
            np.testing.assert_allclose(places, expected, atol=0.02)
            styles |= {(kind, each.get("stroke"), each.get("stroke-dasharray") != "none") for each in marked}
        missed.append((len(objects) - 1, styles))
    counts = [count for count, _ in missed]
    assert counts == sorted(counts, reverse=True) and counts[0] == 1
    legend = shown(page, ".mistake:first-child .legend > span")
    colours = [
        re.sub(r"a| |, 1(?=\))", "", find(each, "i").value_of_css_property("background-color")) for each in legend
    ]
    assert [each.text for each in legend] == ["found", "missed object (dashed)", "false detection"]
    assert missed[0][1] == set(zip(("found", "missed", "false"), colours, (False, True, False), strict=True))
    assert all(each.get_property("naturalWidth") for each in shown(page, ".mistake img"))


def assert_truth_is_named_as(page, masks, name_of):
    """Each name on a picture of the truth lies on its class, and the legend has each class in its segment's colour."""
    tags = 0
    for card, figure in zip(cards(page), shown(page, ".mistake"), strict=True):
        values = np.array(Image.open(masks(card["path"])))
        picture = drawing(card, "truth")
        scale = values.shape[1] / float(picture.get("width"))
        for box, text in zip(picture.iter(f"{SVG}rect"), picture.iter(f"{SVG}text"), strict=True):
            x, y, width, height = (scale * float(box.get(key)) for key in ("x", "y", "width", "height"))
            under = values[round(y) : round(y + height), round(x) : round(x + width)]
            assert np.mean([name_of.get(value) == text.text for value in under.ravel()]) > 0.7
            tags += 1
        _, tint = picture.iter(f"{SVG}image")
        colours = np.array(Image.open(io.BytesIO(base64.b64decode(tint.get("href").partition(",")[2]))).convert("RGBA"))
        legend = figure.find_elements(By.XPATH, ".//figure[figcaption/p='truth']//span")
        keys = {each.text: find(each, "i").value_of_css_property("background-color") for each in legend}
        expected = {}
        for value in np.unique(values).tolist():
            ((red, green, blue, alpha),) = np.unique(colours[values == value], axis=0)
            assert bool(alpha) == (value in name_of)
            expected |= {name_of[value]: f"rgba({red}, {green}, {blue}, 1)"} if alpha else {}
        assert keys == expected
    assert tags > len(cards(page)) > 0


def test_the_demos_upernet_calls_each_digit_by_its_name(encoder_file, visit, tmp_path, monkeypatch):
    monkeypatch.setattr(digits, "SPLITS", {"train": range(20), "val": range(1200, 1208)})
    folders = digits.write(tmp_path)
    train("segmentation/upernet_smoke.py", f"a={encoder_file}", folders["masks"], tmp_path / "run")
    page = opened(visit(page_file(tmp_path, tmp_path / "run")), "a")
    for card, figure in zip(cards(page), shown(page, ".mistake"), strict=True):
        (digit,) = folders["classes"].glob(f"val/*/{card['path'].rpartition('/')[2]}")
        legend = figure.find_elements(By.XPATH, ".//figure[figcaption/p='truth']//span")
        assert [each.text for each in legend] == ["background", digit.parent.name]
    names = dict(enumerate(["background", *digits.CLASSES]))
    assert_truth_is_named_as(page, lambda path: folders["masks"] / path.replace("images", "masks"), names)
    assert {text for text in texts(page, "#details tbody th") if "→" not in text} <= set(names.values())

    # Only the picture of the errors is said to show any, and its legend has no class.
    titles = []
    for opener in shown(page, ".sample:first-child button"):
        opener.click()
        titles.append((find(page, "#enlarged-title").text, texts(page, "#enlarged .legend span")))
        find(page, "#enlarged button").click()
    assert [title for title, _ in titles[:2]] == ["The prediction", "The truth"]
    assert "pixels are wrong" in titles[2][0] and titles[2][1] == ["wrong pixels"]


def test_ade20ks_names_skip_its_unlabelled_zero(encoder_file, visit, tmp_path):
    root = tmp_path / "ADEChallengeData2016"
    mask = np.repeat([0, 1, 3, 150], 16)[:, None].repeat(96, 1)
    for number in range(8):
        split, word = ("training", "train") if number < 6 else ("validation", "val")
        save_image(root / f"images/{split}/ADE_{word}_{number:08}.jpg", noise(number, 96)[:64])
        save_image(root / f"annotations/{split}/ADE_{word}_{number:08}.png", np.roll(mask, 16 * number, 0))
    train("segmentation/upernet_smoke.py", f"a={encoder_file}", root, tmp_path / "run")
    page = opened(visit(page_file(tmp_path, tmp_path / "run")), "a")
    names = {1: "wall", 3: "sky", 150: "flag"}  # As objectInfo150.txt has them.
    assert_truth_is_named_as(page, lambda path: root / f"{path[:-3].replace('images', 'annotations')}png", names)
    for card in cards(page):
        _, tint = drawing(card, "errors").iter(f"{SVG}image")
        assert f" {pixels(tint.get('href')).sum() / (48 * 96):.1%} of the labelled" in card["lines"][0]
    find(page, ".confusion").click()
    assert re.fullmatch(rf"{re.escape(find(page, '.confusion').text)}: [\d,]+ pixels", cards(page)[0]["lines"][1])
