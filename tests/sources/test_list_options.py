"""Tags, folders, blanks, JSON lines and ids: in Python, as spreadsheets save them, and through the commands."""

import json
import shlex
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from test_lists import cases
from torch.utils.data import DataLoader
from typer.testing import CliRunner

from torchdata_vision import CityscapesMultiScale, ListFileImages, ListFileSegmentation, load_config
from torchdata_vision.cli.app import app

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*class names are numbered")

TAGS = {"label_type": "tags"}
FLAGS = [[1.0, 0.0, 0.0], [0.0, 1.0, 1.0], [0.0, 0.0, 0.0]]
PATTERNS = {"image_pattern": "img/{}.jpg", "mask_pattern": "gt/{}.png"}


@pytest.fixture(autouse=True)
def pictures(tmp_path, monkeypatch):
    """x, y and z as JPEGs in several folders, and in gt/ their masks, filled with 0, 1 and 2."""
    monkeypatch.chdir(tmp_path)
    for folder in "img", "gt", "pie", "soup":
        Path(folder).mkdir()
    for level, name in enumerate("xyz"):
        Image.new("L", (8, 8), level).save(f"gt/{name}.png")
        for folder in ".", "img", "pie", "soup":
            Image.new("RGB", (8, 8)).save(f"{folder}/{name}.jpg")


def read(text, kind=ListFileImages, **options):
    Path("list.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
    return kind("list.txt", **options)


def run(line, status=0):
    with warnings.catch_warnings(action="default"):
        result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def saved_forms(text):
    yield text
    yield "\ufeff" + text.replace("\n", "\r\n") + "\r\n"
    yield text.replace("\n", "\r\n").encode("utf-16")
    yield "# from the lab\n\n" + text.replace("\n", " \n\n")
    if "," in text and '"' not in text and "[" not in text:
        yield text.replace(",", ";").replace("\n", ";;\r\n") + ";;;\r\n"
        yield text.replace(",", "\t")
        yield "".join('"' + line.replace(",", '","') + '"\n' for line in text.splitlines())


@pytest.mark.parametrize(
    ("text", "options", "targets"),
    cases(
        tags_between_spaces=("file,tags\nx.jpg,a\ny.jpg,b c\nz.jpg,\n", TAGS, FLAGS),
        tags_between_bars=("file,finding\nx.jpg,a a\ny.jpg,c | b\nz.jpg,\n", TAGS, FLAGS),
        tags_between_commas=('file,label,tags\nx.jpg,0,a\ny.jpg,0,"b, c"\nz.jpg,0,\n', TAGS, FLAGS),
        tags_after_the_path=("x.jpg a\ny.jpg b c\nz.jpg\n", TAGS, FLAGS),
        tags_chosen=(
            "file kinds\nx.jpg a d\ny.jpg b c\n",
            TAGS | {"label_column": "kinds"},
            [[1.0, 0.0, 0.0, 1.0], [0.0, 1.0, 1.0, 0.0]],
        ),
        tags_in_ragged_rows=("x.jpg,a a\ny.jpg,b,c\nz.jpg\n", TAGS, FLAGS),
        tags_in_two_columns=("f,p,q\nx.jpg,a,\ny.jpg,c,b\nz.jpg,,\n", TAGS | {"label_column": ["p", "q"]}, FLAGS),
        tags_from_pandas=("file,tags\nx.jpg,['a a']\ny.jpg,\"['b', 'c']\"\nz.jpg,[]\n", TAGS, FLAGS),
        tags_from_numpy=("file,tags\nx.jpg,['a']\ny.jpg,['b' 'c']\nz.jpg,[]\n", TAGS, FLAGS),
        tags_that_are_numbers=("file,tags\nx.jpg,2.0\ny.jpg,10 9\nz.jpg,\n", TAGS, FLAGS),
        tags_that_are_ids=("x.jpg 0\ny.jpg 2 1\nz.jpg\n", TAGS | {"classes": ["c", "b", "a"]}, FLAGS),
        tag_of_two_words=("x.jpg,No Finding\n", TAGS | {"classes": ["Mass", "No Finding"]}, [[0.0, 1.0]]),
        tag_for_blanks=("x.jpg,a\ny.jpg,\n", TAGS | {"missing_label": "none"}, [[1.0, 0.0], [0.0, 1.0]]),
        folder=("soup/x\npie\\y\n", {"label_type": "folder", "suffix": ".jpg"}, [1, 0]),
        folder_given=("file,n\nsoup/x.jpg,7\n", {"label_type": "folder", "classes": ["a", "b", "soup"]}, [2]),
        folder_missing=("soup/x.jpg\n./y.jpg\n", {"label_type": "folder", "missing_label": -1}, [0, -1]),
        blank_flags=("Path,a,b\nx.jpg,1.0,\ny.jpg,,-1.0\nz.jpg,,\n", {"missing_label": 0}, [[1, 0], [0, -1], [0, 0]]),
        blank_as_fraction=("x.jpg,1\ny.jpg,\n", {"missing_label": 0.5}, [1.0, 0.5]),
        blank_as_nan=("x.jpg,1\ny.jpg,NA\n", {"missing_label": np.nan}, [1.0, np.nan]),
        blank_among_names=("x.jpg NA\ny.jpg\nz.jpg\n", {"missing_label": -100}, [0, -100, -100]),
        blank_as_name=("x.jpg,b\ny.jpg,\n", {"missing_label": "a"}, [1, 0]),
        blank_throughout=("file,label\nx.jpg,\n", {"missing_label": 3}, [3]),
        blank_in_first_rows=("x.jpg,\n" * 50 + "y.jpg,1\n", {"label_column": 1, "missing_label": 0}, [0] * 50 + [1]),
        json=('{"file_name": "x.jpg", "label": 4}\n{"label": 2.0, "file_name": "y.jpg", "n": {}}\n', {}, [4, 2]),
        json_flags=('{"image": "x.jpg", "sky": true, "sea": false}\n', {}, [[1, 0]]),
        json_late_key=('{"f": "x.jpg"}\n' * 50 + '{"f": "y.jpg", "label": 1}\n', {"missing_label": 0}, [0] * 50 + [1]),
        json_vectors=(
            '{"f": "x.jpg", "label": [-0.5, 1]}\n{"f": "y.jpg", "label": [2, 3]}\n',
            {},
            [[-0.5, 1.0], [2.0, 3.0]],
        ),
        json_vector_of_flags=('{"f": "x.jpg", "label": [true, false]}\n', {}, [[1, 0]]),
        json_blank_vector=('[["x.jpg", [1, 2]], ["y.jpg", null]]\n', {"missing_label": -1}, [[1, 2], [-1, -1]]),
        json_array=('[\n{"file_name": "x.jpg", "label": 4},\n{"label": 2, "file_name": "y.jpg"}\n]\n', {}, [4, 2]),
        json_paths=('["x.jpg", "y.jpg"]\n', {}, [-1, -1]),
        json_of_stylegan=('{"labels": [["x.jpg", 4], ["y.jpg", 2]]}\n', {}, [4, 2]),
        json_beside_other_keys=(
            '{\n"names": ["a"],\n"cover": "y.jpg",\n"data": [{"f": "x.jpg", "label": 4}]\n}\n',
            {},
            [4],
        ),
        json_by_path=('{"x.jpg": 4, "y.jpg": 2}\n', {}, [4, 2]),
        json_split_by_pandas=('{"columns":["f","w","label"],"index":[0],"data":[["x.jpg",64,4]]}\n', {}, [4]),
        vectors_from_pandas=('file,label\nx.jpg,"[-1.5, 2]"\n', {}, [[-1.5, 2.0]]),
        json_tags=(
            '{"f": "x.jpg", "t": ["a, a"]}\n{"f": "y.jpg", "t": ["é", "b"]}\n{"f": "z.jpg", "t": null}\n',
            TAGS,
            FLAGS,
        ),
        unnamed_paths=("2\nBald Young\nx.jpg -1  1\ny.jpg  1 -1\n", {"label_column": "Young"}, [1, -1]),
        unnamed_index=("file,label\n7,x.jpg,4\n8,y.jpg,2\n", {"label_column": "label"}, [4, 2]),
        path_last=("id class_id a b c path\n1 4 1 1 1 x.jpg\n2 2 1 1 1 y.jpg\n", {}, [4, 2]),
        names_mark_the_header=("w,kind\nx,b\ny,a\n", {"suffix": ".jpg", "label_column": "kind"}, [1, 0]),
        classes_pick_columns=("file,age,b,a\nx.jpg,50,1,0\n", {"classes": ["a", "b"]}, [[0, 1]]),
        classes_like_pandas_names=("0,1\nx.jpg,1\n", {"classes": ["0", "1"]}, [1]),
        numeric_names=("x.jpg,01\ny.jpg,2.0\n", {"classes": ["1", "2", "3"]}, [0, 1]),
        numeric_names_without_zeros=("x.jpg,1\ny.jpg,2\n", {"classes": ["01", "02"]}, [0, 1]),
        first_image_missing=("w,kind\nw1,4\nx,2\n", {"suffix": ".jpg", "header": True}, [4, 2]),
        extension_in_a_name=("Survey\nimage_jpg,kind\nx.jpg,4\n", {}, [4]),
        pandas_names_below_a_title=("Survey,2024\n0,1\nx,4\n", {"suffix": ".jpg", "header": True}, [4]),
        titles_above_a_header=("Version 3\nx.jpg 4\n", {"header": True}, [4]),
    ),
)
def test_layouts_however_they_are_saved(text, options, targets):
    for form in saved_forms(text):
        # By repr, which tells 2 from 2.0.
        assert repr(np.asarray(read(form, **options).targets).tolist()) == repr(targets), form


@pytest.mark.parametrize(
    ("text", "options", "message"),
    cases(
        blank=("x.jpg,1\ny.jpg,\n", {}, "line 2: .*missing_label="),
        short_row=("x.jpg 1\ny.jpg\nz.jpg 1\n", {}, "line 2: .*missing_label="),
        which_cell_is_lost=("x.jpg 1 0\nz.jpg 1 0\ny.jpg 1\n", {"missing_label": 0}, "line 3: expected 3"),
        fraction_among_classes=("x.jpg,a\ny.jpg,\n", {"missing_label": 0.5}, "missing_label must be a whole"),
        tags_not_asked_for=("x.jpg,a b\n", {"classes": ["a", "b"]}, "line 1: .*label_type='tags'"),
        ids_not_asked_for=("x.jpg,3 7\n", {}, "line 1: .*label_type='tags'"),
        unknown_tag=("x.jpg,a\ny.jpg,a c\n", TAGS | {"classes": ["a", "b"]}, "line 2: 'c' is not in classes="),
        two_separators=("x.jpg,a|b\ny.jpg,a;b\n", TAGS, "line 2: 'a;b' has another separator"),
        spaces_among_bars=("x.jpg,a|b\ny.jpg,a b\n", TAGS, "line 2: 'a b' has another separator"),
        stray_mark=("x.jpg,a;x\ny.jpg,a b\nz.jpg,b c\n", TAGS, "line 2: 'a b' has another separator"),
        names_of_two_words=("file a b c\nx.jpg 1\n", {"label_column": "a"}, "line 1: .*4 names for 2 columns"),
        json_below_slashes=('// v2\n{"f": "x.jpg"}\n', {}, "line 1: .*one whole object"),
        flags_as_tags=('{"f": "x.jpg", "label": [0, 1, 0]}\n', TAGS, "line 1: .*repeats a tag"),
        no_folder=("pie/x.jpg\ny.jpg\n", {"label_type": "folder"}, "line 2: .*no folder"),
        folder_and_column=("pie/x.jpg 1\n", {"label_type": "folder", "label_column": 1}, "Pass one"),
        class_and_box=("file,p\nx.jpg,n01 3 1 300 200\n", {}, "line 2: .*a class and a box"),
        json_cut=('{"f": "x.jpg"}\n{"f": "y.j\n', {}, "line 2: .*one whole object"),
        json_array_cut=('[\n{"f": "x.jpg"},\n{"f": ', {}, "line 3: the JSON can't be read"),
        json_two_arrays=('{"train": ["x.jpg"], "val": ["y.jpg"]}', {}, "2 arrays that name images.*'train', 'val'"),
        json_array_row=('[["x.jpg", 1], ["y.jpg", 2], ["z.jpg"]]', {}, "row 3: expected 2 columns"),
        vectors_differ=('[["x.jpg", [1, 2]], ["y.jpg", [3]]]', {}, "row 2: .*has 1 numbers.*label_type='tags'"),
        json_list=('{"f": "x.jpg", "label": ["a"]}\n', {}, "line 1: .*label_type='tags'"),
        json_without_path=('{"f": "x.jpg"}\n{}\n', {}, "line 2: '' names no image"),
        name_or_id=("x.jpg 1\n", {"classes": ["01", "02"]}, "line 1: .*label_type='int'"),
        orders_differ=("file,a,b\nx.jpg,1,0\n", {"classes": ["a", "b"], "label_column": [2, 1]}, "different orders"),
        lost_dot=("xjpg,auk\ny.jpg,emu\n", {}, "line 1: .*header=True"),
        lost_extension=("x,auk\ny.jpg,emu\n", {}, "line 1: .*header=True"),
        lost_extension_of_a_number=("w,emu\ny.jpg,emu\n", {}, "line 1: .*header=True"),
        comma_for_dot=("w,jpg,4\ny.jpg,2\n", {}, "line 1: .*header=True"),
        space_for_dot=("x jpg 4\ny.jpg 2\n", {}, "line 1: "),
        mistyped_and_short=("w.jgp\ny.jpg 2\n", {}, "line 1: .*header=True"),
        same_folder=("pie/w O\npie/y.jpg 2\n", {}, "line 1: .*header=True"),
        mistyped_below_header=("Bild,Art\nw.jgp,4\ny.jpg,2\n", {"header": True}, "line 2: .*mend it"),
        comment_as_header=(
            "# image label\nx.jpg 4\ny.jpg 2\n",
            {"header": True},
            "line 1: a comment is never a header",
        ),
        name_in_a_comment=("# image,a\nx.jpg,4\n", {"label_column": "a"}, "never a header"),
        masks_first_in_a_comment=("# mask image\ngt/x.png x.jpg\n", {"kind": ListFileSegmentation}, "never a header"),
        bare_ids=("x\ny\n", {"kind": ListFileSegmentation}, "image_pattern= and mask_pattern="),
        pattern_without_id=("x\n", {"kind": ListFileSegmentation, "image_pattern": "img"}, "^image_pattern must"),
        wrong_pattern=("x.jpg\n", {"kind": ListFileSegmentation, "mask_pattern": "{}.png"}, "x.png.*mask_pattern="),
        second_id=("x b\ny c\n", {"kind": ListFileSegmentation} | PATTERNS, "the masks' ids"),
    ),
)
def test_refusals(text, options, message):
    with pytest.raises(ValueError, match=message):
        read(text, **options)


@pytest.mark.parametrize(
    ("header", "row", "message"),
    cases(
        count_among_flags=("", "x.jpg 1 {0}", "column 2 counts the rows"),
        serial_first=("serial,file", "{1},x.jpg", "column 'serial' has 12 different labels in 12 rows"),
        dates=("file,uploadDate", "x.jpg,{1}", "column 'uploadDate' has 12 different"),
        times=("file,time", "x.jpg,day{0}", "column 'time' has 12 different"),
        captions=("file,text", "x.jpg,photo no{0}", "column 'text' has 12 different"),
    ),
)
def test_labels_that_cannot_be_classes(header, row, message):
    text = "\n".join([header, *(row.format(at, at * at + 5) for at in range(12))])
    with pytest.raises(ValueError, match=f"{message}.*label_column="):
        read(text)
    assert len(read(text, label_column=0 if "serial" in header else 1)) == 12


@pytest.mark.parametrize(("header", "label"), [("", "{}"), ("file,label", "{}"), ("file,species", "bird-{:02}")])
def test_one_image_a_class_draws_no_warning(header, label):
    Path("train.csv").write_text("\n".join([header, *(f"x.jpg,{label.format(at)}" for at in range(12))]))
    with warnings.catch_warnings(action="error"):
        assert list(ListFileImages("train.csv").targets) == list(range(12))


def test_unused_options_warn():
    with pytest.warns(UserWarning, match="label_type= is unused"):
        assert list(read("file\nx.jpg\n", **TAGS).targets) == [-1]
    with pytest.warns(UserWarning, match="classes= is unused.*label_type='folder'"):
        assert list(read("pie/x.jpg\n", classes=["pie"]).targets) == [-1]
    with pytest.warns(UserWarning, match="missing_label= is unused"):
        assert list(read("x.jpg\n", missing_label=0).targets) == [-1]
    assert list(read("x.jpg\n", missing_label=-1).targets) == [-1]


def test_a_comment_is_never_a_header():
    assert list(read("# image,id\nx.jpg,4\n").targets) == [4]
    with pytest.raises(ValueError, match=r"line 1: a comment is never a header.*label_column="):
        read("# image,label,fold\nx.jpg,4,0\n")


def test_tags_are_served_as_float_rows():
    data = read("x.jpg a\ny.jpg b c\nz.jpg\n", **TAGS)
    ((_, labels),) = DataLoader(data, 3)
    assert (data.classes, labels.dtype, labels.tolist()) == (["a", "b", "c"], torch.float32, FLAGS)


def test_too_many_tags_are_refused():
    with pytest.raises(ValueError, match="33,000 rows of 33,000 tags"):
        read("".join(f"x.jpg t{at}\n" for at in range(33_000)), **TAGS)


@pytest.mark.parametrize(
    ("text", "options"),
    cases(
        ids=("z\nx\n", PATTERNS),
        ids_with_flags=("z -1\nx  1\n", PATTERNS),
        ids_under_a_header=("id,split\nz,train\nx,val\n", PATTERNS),
        names_for_ids=("z.jpg\nx.jpg\n", PATTERNS),
        masks_beside_images=("z.jpg\nx.jpg\n", {"mask_pattern": "gt/{}.png"}),
        two_folders=("z.jpg z.png\nx.jpg x.png\n", {"image_pattern": "img/{}", "mask_pattern": "gt/{}"}),
        json=('{"mask": "gt/z.png", "image": "z.jpg"}\n{"image": "x.jpg", "mask": "gt/x.png"}\n', {}),
    ),
)
def test_masks_from_patterns(text, options):
    for form in saved_forms(text):
        data = read(form, ListFileSegmentation, **options)
        assert [Path(path).name for path in data.paths] == ["z.jpg", "x.jpg"], form
        assert [Path(path).name for path in data.targets] == ["z.png", "x.png"], form
    assert [int(data[at][1].max()) for at in range(2)] == [2, 0]


def test_patterns_for_images_alone_and_for_cityscapes():
    assert read("z\n", ListFileSegmentation, image_pattern="img/{}.jpg").targets is None
    assert CityscapesMultiScale(".", "val", list_file="list.txt", transforms=None, **PATTERNS)[0][1].max() == 2
    with pytest.raises(ValueError, match="list_file="):
        CityscapesMultiScale(".", **PATTERNS)


@pytest.mark.parametrize(
    ("rows", "options"),
    cases(
        tags=(["x.jpg,a b", "gone.jpg,a", "y.jpg,b"], TAGS),
        folder=(["pie/x", "pie/gone", "soup/y"], {"label_type": "folder", "suffix": ".jpg"}),
        blanks=(["x.jpg,a", "gone.jpg,a", "y.jpg,"], {"missing_label": -1}),
        json=([json.dumps({"file_name": f"{name}.jpg", "label": 1}) for name in ("x", "gone", "y")], {}),
        ids=(["x", "gone", "y"], {"image_pattern": "{}.jpg", "mask_pattern": "gt/{}.png"}),
    ),
)
def test_options_in_configs_and_commands(rows, options):
    masks = "mask_pattern" in options
    data = read("\n".join(rows) + "\n", ListFileSegmentation if masks else ListFileImages, **options)
    split = {"dataset": {"list_file": "list.txt", **options}, "recipe": "ToImage", "loader": {"batch_size": 2}}
    config = {"source": "segmentation" if masks else "list", "version": 1, "splits": {"train": split}}
    Path("data.yaml").write_text(json.dumps(config))
    assert np.array_equal(load_config("data.yaml").dataset("train").targets, data.targets)

    settings = " ".join(f"--set {key}={value}" for key, value in options.items())
    run(f"check list.txt {settings} --write-list clean.list", 1)
    assert Path("clean.list").read_text().splitlines() == [rows[0], rows[2]]
    for command in "check", "stats", "preview":
        run(f"{command} clean.list {settings}")


def test_check_refuses_to_lose_a_tag():
    read("x.jpg,b c\ngone.jpg,a b\n", **TAGS)
    assert "No sample of 'a'" in run("check list.txt --set label_type=tags --write-list clean.list", 2).stderr


def test_check_writes_a_json_array_without_its_bad_rows():
    Path("dataset.json").write_text(json.dumps({"labels": [["x.jpg", 0.5], ["gone.jpg", 1], ["y.jpg", 2]], "v": 1}))
    assert "row 2" in run("check dataset.json --write-list clean.json", 1).output
    assert json.loads(Path("clean.json").read_text()) == {"labels": [["x.jpg", 0.5], ["y.jpg", 2]], "v": 1}


@pytest.mark.parametrize("header", ["scan,diagnosis", "图片,类别"])
def test_any_words_above_numbered_files_are_a_header(header):
    for name in "a1.jpg", "a2.jpg":
        Image.new("RGB", (8, 8)).save(name)
    assert read(f"{header}\na1.jpg,cat\na2.jpg,dog\n").classes == ["cat", "dog"]
    with pytest.raises(ValueError, match="names no image"):
        read("a0,bird\na1.jpg,cat\na2.jpg,dog\n")


@pytest.mark.parametrize("header", ["matte_image,image", "OutputMask,InputImage", "gtFine,leftImg8bit"])
def test_a_header_says_which_column_is_the_mask(header):
    assert read(f"{header}\ngt/x.png,img/x.jpg\n", ListFileSegmentation).paths[0].endswith("x.jpg")


@pytest.mark.parametrize("options", [{}, {"classes": ["c", "b", "a"]}], ids=["edited", "classes"])
def test_lists_that_are_opened_again_are_not_held_to_their_old_classes(options):
    def classes(text, **options):
        for name in "train.csv", "val.csv":
            Path(name).write_text(text)
        return [ListFileImages(name, **options).classes for name in ("train.csv", "val.csv")]

    classes("x.jpg,b\ny.jpg,c\n")
    assert classes("x.jpg,b\ny.jpg,c\nz.jpg,a\n", **options) == [options.get("classes", ["a", "b", "c"])] * 2


def test_lists_are_not_compared_across_label_columns():
    for name in "train.csv", "val.csv":
        Path(name).write_text("file,hat,coat\nx.jpg,no,no\ny.jpg,yes,yes\nz.jpg,no,maybe\n")
    assert ListFileImages("train.csv", label_column="hat").classes == ["no", "yes"]
    assert ListFileImages("val.csv", label_column="coat").classes == ["maybe", "no", "yes"]


@pytest.mark.parametrize("name", ["time", "lifetime", "candidate", "survival_time"])
def test_whole_numbers_that_all_differ_may_be_labels(name):
    assert len(read("\n".join([f"file,{name}", *(f"x.jpg,{at * at + 5}" for at in range(12))]))) == 12


def test_a_transform_in_the_place_of_root_is_named():
    with pytest.raises(TypeError, match=r"root is a function.*pass transform= by name"):
        ListFileImages("train.list", lambda image: image)
