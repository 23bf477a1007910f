"""List files in the forms that people have them."""

import itertools
import os
import tracemalloc
import warnings

import numpy as np
import pytest

from torchdata_vision import ListFileImages, ListFileSegmentation

FILES = ["x.jpg", "y.jpg", "z.jpg", "x.png", "y.png"]
XY = [("x.jpg", 4), ("y.jpg", 2)]

pytestmark = pytest.mark.filterwarnings("ignore:.*class names are numbered")


@pytest.fixture
def read(tmp_path):
    """Save a list beside empty files of the given names, and open it."""

    def read(text, files=FILES, *, name="list.txt", masks=False, **options):
        for file in files:
            (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / file).touch()
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return (ListFileSegmentation if masks else ListFileImages)(tmp_path / name, **options)

    return read


def relative(paths, root):
    return [path.removeprefix(f"{root}/") for path in paths]


def cases(**named):
    return [pytest.param(*(case if isinstance(case, tuple) else [case]), id=name) for name, case in named.items()]


@pytest.mark.parametrize(
    "text",
    cases(
        space="x.jpg 4\ny.jpg 2\n",
        tab_without_last_newline="x.jpg\t4\ny.jpg\t2",
        bars="x.jpg | 4\ny.jpg | 2\n",
        windows="\ufeffx.jpg 4 \r\n\r\n  \r\ny.jpg 2\r\n\r\n",
        carriage_returns="x.jpg 4\ry.jpg 2\r",
        utf16="x.jpg 4\r\ny.jpg 2\r\n".encode("utf-16"),
        aligned="   x.jpg\t 4\ny.jpg      2\n",
        aligned_with_tabs="x.jpg\t\t4\ny.jpg\t2\n",
        comments='# from the lab,"v2\nx.jpg 4\n#\n#todo\n# z.jpg 1\n#z.jpg 1\ny.jpg 2\n',
        comments_in_csv='x.jpg,4\n#,\n#z.jpg,1\n"# odd, these",\ny.jpg,2\n',
        header="img,target\nx.jpg,4\ny.jpg,2\n",
        header_in_german="Bild Art\nx.jpg 4\ny.jpg 2\n",
        header_repeated="img,target\nx.jpg,4\nimg,target\ny.jpg,2\n",
        units_below_the_header="file,label\n,-\nx.jpg,4\ny.jpg,2\n",
        count_above="2\nx.jpg 4\ny.jpg 2\n",
        titles="sep=;\nSurvey;2024\n;\nPhoto;Category\nx.jpg;4\n;\ny.jpg;2\n",
        separator_named="sep=,\nx.jpg,4\ny.jpg,2\n",
        label_first="Class ID,Image\n4,x.jpg\n2,y.jpg\n",
        label_first_between_spaces="4 x.jpg\n2 y.jpg\n",
        pandas_index=",file,grade\n0,x.jpg,4\n1,y.jpg,2\n",
        pandas_default_names="0,1\nx.jpg,4\ny.jpg,2\n",
        numbered_rows="#,file,grade\n1,x.jpg,4\n2,y.jpg,2\n",
        label_among_others="file,width,label,site\nx.jpg,640,4,north\ny.jpg,480,2,\n",
        notes='file,grade,Notes\nx.jpg,4,"dark,\n# see z.jpg"\ny.jpg,2,\n',
        trailing_separators="x.jpg,4,\ny.jpg,2\n",
        quoted='"x.jpg", "4"\n"y.jpg", "2"\n',
        quoted_between_spaces='"x.jpg" 4\n"y.jpg" 2\n',
        joined_with_marks="\ufeffimg,target\nx.jpg,4\n\ufeffimg,target\n\ufeffy.jpg,2\n",
        names_in_a_comment="# v2\n# image,label\nx.jpg,4\ny.jpg,2\n",
        comment_as_wide_as_the_rows="# my images\nx.jpg 4\ny.jpg 2\n",
        title_names_another_file="Made from list.txt\nx.jpg,4\ny.jpg,2\n",
        blank_line_in_a_note='file grade note\nx.jpg 4 "a\n\nb"\ny.jpg 2 c\n',
        whole_floats="x.jpg 4.0\ny.jpg 2.000e+00\n",
    ),
)
def test_forms_of_one_list(read, tmp_path, text):
    data = read(text)
    assert list(zip(relative(data.paths, tmp_path), data.targets)) == XY
    assert np.asarray(data.targets).dtype == np.int64
    assert data.classes is None


@pytest.mark.parametrize(
    ("text", "options", "rows"),
    cases(
        spaces=("day 1/pier 7\u202fPM.JPG 5\nx.jpg 0\n", {}, [("day 1/pier 7\u202fPM.JPG", 5), ("x.jpg", 0)]),
        comma_in_path=("pier, x.jpg 5\n", {}, [("pier, x.jpg", 5)]),
        comma_in_quotes=('file,label\n"pier, ""x"".jpg",5\n', {}, [('pier, "x".jpg', 5)]),
        hash_in_path=("#1.jpg 5\n# 2.jpg 6\n", {}, [("#1.jpg", 5), ("# 2.jpg", 6)]),
        hash_as_class=("#,x.jpg\n#b,y.jpg\n", {}, [("x.jpg", 0), ("y.jpg", 1)]),
        backslashes=(".\\up\\x.jpg 1\n./down\\y.jpg 0\n", {}, [("up/x.jpg", 1), ("down/y.jpg", 0)]),
        leading_slash=("/tmp/x.jpg 1\n/y.jpg 0\n", {}, [("tmp/x.jpg", 1), ("y.jpg", 0)]),
        non_ascii=("vögel/möwe.jpg 1\n鳥/鷗.jpg 0\n", {}, [("vögel/möwe.jpg", 1), ("鳥/鷗.jpg", 0)]),
        gbk=("鸟/鸥.jpg 3\n".encode("gbk"), {"encoding": "gbk"}, [("鸟/鸥.jpg", 3)]),
        python_codec=("é.jpg 3\n".encode("latin-1"), {"encoding": "latin-1"}, [("é.jpg", 3)]),
        python_codec_with_mark=("é.jpg 3\n".encode("utf-8-sig"), {"encoding": "utf-8-sig"}, [("é.jpg", 3)]),
        cp932=("鳥.jpg 3\n".encode("cp932"), {"encoding": "cp932"}, [("鳥.jpg", 3)]),
        index_alone=("Unnamed: 0,image\n7,x.jpg\n", {}, [("x.jpg", -1)]),
        id_chosen=("image,id\nx.jpg,4\ny.jpg,2\n", {"label_column": "id"}, XY),
        comment_is_prose=("# images and labels\nx.jpg 1 0\n", {"header": False}, [("x.jpg", [1, 0])]),
        no_extension=("scan1 1\nscan2 0\n", {}, [("scan1", 1), ("scan2", 0)]),
        suffix=("id,kind\n007,NA\n010,EU\n", {"suffix": ".png"}, [("007.png", 1), ("010.png", 0)]),
        labels_name_files_too=("1,0\n1,1\n", {"suffix": ".png"}, [("0.png", 1), ("1.png", 1)]),
        names=("x.jpg\tsea gull\ny.jpg\tauk\n", {}, [("x.jpg", 1), ("y.jpg", 0)]),
        names_given=("x.jpg auk\n", {"classes": ["tern", "gull", "auk"]}, [("x.jpg", 2)]),
        names_of_two_words=(
            "x.jpg sea gull\ny.jpg auk\n",
            {"label_type": "str"},
            [("x.jpg", 1), ("y.jpg", 0)],
        ),
        names_of_two_words_given=("x.jpg sea gull\n", {"classes": ["auk", "sea gull"]}, [("x.jpg", 1)]),
        digits_as_names=("x.jpg 7\ny.jpg A\n", {"label_type": "str"}, [("x.jpg", 0), ("y.jpg", 1)]),
        digits_in_classes=("x.jpg 1\n", {"classes": ["1", "2"]}, [("x.jpg", 0)]),
        digits_as_ids=("x.jpg 1\n", {"classes": ["1", "2"], "label_type": "int"}, [("x.jpg", 1)]),
        ids_with_classes=("x.jpg 1\n", {"classes": ["auk", "tern"]}, [("x.jpg", 1)]),
        long_id=("x.jpg 9007199254740993\n", {}, [("x.jpg", 9007199254740993)]),
        scores=("x.jpg 2\ny.jpg -0.5\n", {}, [("x.jpg", 2.0), ("y.jpg", -0.5)]),
        whole_scores=("x.jpg 2\n", {"label_type": "float"}, [("x.jpg", 2.0)]),
        decimal_comma=("x.jpg;0,5\n", {"label_type": "float"}, [("x.jpg", 0.5)]),
        decimal_comma_between_semicolons=("x.jpg;1,250\ny.jpg;-0,5\n", {}, [("x.jpg", 1.25), ("y.jpg", -0.5)]),
        decimal_commas_in_columns=("x.jpg;1;0,5\n", {}, [("x.jpg", [1.0, 0.5])]),
        accents=("x.jpg caf\u00e9\ny.jpg tea\nz.jpg cafe\u0301\n", {}, [("x.jpg", 0), ("y.jpg", 1), ("z.jpg", 0)]),
        accents_given=("x.jpg \u00e9\n", {"classes": ["a", "e\u0301"]}, [("x.jpg", 1)]),
        accents_in_paths=("\u00e9.jpg 1\nu\u0308.jpg 2\n", {}, [("e\u0301.jpg", 1), ("\u00fc.jpg", 2)]),
        header_of_unknown_names=("Bild,Art\nx.jpg,auk\n", {"header": True}, [("x.jpg", 0)]),
        multi_label=("x.jpg 1 0\ny.jpg -1 1\n", {}, [("x.jpg", [1, 0]), ("y.jpg", [-1, 1])]),
        multi_label_header=("file,sky,sea\nx.jpg,1,0\n", {}, [("x.jpg", [1, 0])]),
        multi_score=("x.jpg 1 0.5\n", {}, [("x.jpg", [1.0, 0.5])]),
        mxnet=("9\t4.000000\tx.jpg\n5\t2.000000\ty.jpg\n", {"name": "train.lst"}, XY),
        mxnet_multi_label=("9\t1.0\t0.5\tx.jpg\n", {"name": "train.lst"}, [("x.jpg", [1.0, 0.5])]),
        unlabelled=("2019 trip/a 1.jpg\nx.jpg\n", {}, [("2019 trip/a 1.jpg", -1), ("x.jpg", -1)]),
        unlabelled_with_comma=("pier, x.jpg\n", {}, [("pier, x.jpg", -1)]),
        labels_left_blank=("file,label\nx.jpg,\n", {}, [("x.jpg", -1)]),
        column_by_name=("file,Age,site\nx.jpg,4,0\ny.jpg,2,1\n", {"label_column": "age"}, XY),
        column_by_position=("x.jpg 0 4\ny.jpg 1 2\n", {"label_column": -1}, XY),
        several_columns=("file,a,b,c\nx.jpg,5,6,7\n", {"label_column": ["c", 1]}, [("x.jpg", [7, 5])]),
        no_columns=("x.jpg 4\n", {"label_column": []}, [("x.jpg", -1)]),
        path_column=("a,b,label\nx.png,x.jpg,4\ny.png,y.jpg,2\n", {"path_column": "b"}, XY),
        delimiter=("x.jpg:4\ny.jpg:2\n", {"delimiter": ":"}, XY),
        header_like_data=("Version 3\nx.jpg 4\ny.jpg 2\n", {"header": True}, XY),
        header_like_image=("name.jpg kind\nx.jpg 4\ny.jpg 2\n", {"header": True}, XY),
    ),
)
def test_rows(read, tmp_path, text, options, rows):
    data = read(text, [path for path, _ in rows], **options)
    # By repr, which tells 2 from 2.0.
    assert repr(list(zip(relative(data.paths, tmp_path), np.asarray(data.targets).tolist()))) == repr(rows)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    cases(
        empty=("\n# nothing yet\n", {}, "lists no images"),
        header_alone=("file,label\n", {}, "line 1: no row"),
        lost_label=("x.jpg 4\n\ny.jpg\nz.jpg 1\n", {}, "line 3: expected 2 columns"),
        lost_label_after_spaces=("x.jpg auk\nmy y.jpg\nz.jpg auk\n", {}, "line 2: expected 2 columns"),
        empty_label=("x.jpg,4\ny.jpg,\n", {}, "line 2: '' is an empty label"),
        empty_path=("x.jpg,4\n,2\n", {}, "line 2: '' names no image"),
        ragged=("x.jpg 1 0\ny.jpg 1 1\nz.jpg 0 1 1\n", {}, "line 3: expected 3 columns"),
        wider_than_header=("file,label\nx.jpg,0,5\n", {}, "line 2: expected 2 columns"),
        letter_for_digit=("x.jpg 4\ny.jpg O\nz.jpg 1\n", {}, "line 2: 'O'.*label_type="),
        number_among_names=("x.jpg auk\ny.jpg 3\nz.jpg auk\n", {}, "line 2: '3'.*label_type="),
        nan=("x.jpg 0.5\ny.jpg nan\n", {}, "line 2: 'nan'"),
        two_cases=("x.jpg auk\ny.jpg Auk.\n", {}, "line 2: 'Auk.' is another spelling"),
        decimal_comma_or_tags=("x.jpg\t0,5\n", {}, "line 1: .*label_type='float'"),
        decimal_comma_or_thousands=("x.jpg;1,234\ny.jpg;7\n", {}, "line 1: '1,234'"),
        commas_between_tags=("x.jpg;1,2\ny.jpg;1,2,3\n", {}, "line 1: .*label_type='tags'"),
        first_row_without_a_sign=("w,auk\ny.jpg,emu\n", {}, "line 1: .*header=True"),
        first_path_alone=("w\ny.jpg\n", {}, "line 1: .*header=True"),
        first_row_with_a_blank=("w NA\ny.jpg 2\n", {}, "line 1: .*header=True"),
        first_row_below_a_header=("file,kind\nw,auk\ny.jpg,emu\n", {}, "line 2: .*Start it with.*mend it"),
        short_row_below_a_header=("file,kind\nw\ny.jpg,3\n", {}, "line 2: .*mend it"),
        masks_unnamed=("a,b\nx.png,x.jpg\n", {"masks": True}, "holds the masks.*'image'"),
        images_left_blank=("mask,image\nx.png,\n", {"masks": True}, "holds the images"),
        two_images=("photo,image\nx.png,x.jpg\n", {"masks": True}, "holds the masks"),
        two_masks=("mask,label\nx.png,y.png\n", {"masks": True}, "holds the masks"),
        a_path_may_be_the_mask=("path,source\nx.png,x.jpg\n", {"masks": True}, "holds the masks"),
        thousands=("x.jpg;0.5\ny.jpg;1,234\n", {"label_type": "float"}, "line 2: '1,234'"),
        fraction=("x.jpg 0.5\n", {"label_type": "int"}, "line 1: .*whole number"),
        too_large=("x.jpg 1e30\n", {}, "line 1: .*too large"),
        unknown_name=("x.jpg auk\ny.jpg emu\n", {"classes": ["auk"]}, "line 2: 'emu'.*classes="),
        id_beyond_classes=("x.jpg 0\ny.jpg 2\n", {"classes": ["auk", "emu"]}, "line 2: '2'.*classes="),
        columns_unlike_classes=("x.jpg 0 1\n", {"classes": ["auk"]}, "2 label columns"),
        total=("x.jpg,4\nTotal,4\n", {}, "line 2: 'Total' names no image"),
        open_quote=('x.jpg,4\ny.jpg,"2\nz.jpg,1\n', {}, "line 2: a quote"),
        quotes_swallow_a_row=('x.jpg,"auk\ny.jpg,emu"\n', {}, "line 1: .*several lines"),
        quotes_in_notes=('x.jpg,1,"dim\ny.jpg,0,ok\nz.jpg,1,5"\n', {"label_column": 1}, "line 1: .*line 2"),
        quotes_below_header=('file,label,note\nx.jpg,1,"dim\ny.jpg,0,5"\n', {}, "line 2: a quote.*line 3"),
        quotes_in_later_notes=('z.jpg 1 a\nx.jpg 1 "dim\ny.jpg 0 5"\n', {"label_column": 1}, "line 2: .*line 3"),
        other_separator_first=("x.jpg,1\ny.jpg 0\nz.jpg 1\n", {}, "line 1: .*looks like data"),
        other_separator_given=("x.jpg;1\ny.jpg 0\n", {"delimiter": " "}, "line 1: .*looks like data"),
        other_separator_below_header=("a,b\nx.jpg 1\ny.jpg,0\nz.jpg,1\n", {"header": True}, "line 2: .*like data"),
        no_separator_first=("x.jpg1\ny.jpg 0\n", {}, "line 1: .*looks like data"),
        failed_formula=("x.jpg,4\n#N/A,2\n", {}, "line 2: '#N/A' names no image"),
        failed_formula_first=("#REF!,auk\nx.jpg,emu\n", {}, "line 1: .*#REF!"),
        failed_formula_between_spaces=("x.jpg 4\n#NAME? 2\n", {}, "line 2: '#NAME"),
        id_first=("id,image\n101,x.jpg\n", {}, "'id'.*label_column="),
        index_first=("index,image\n7,x.jpg\n", {}, "'index'.*label_column="),
        id_last=("file,image_id\nx.jpg,101\n", {}, "'image_id'.*label_column="),
        array_masks=("image,ground_truth\nx.jpg,x.npy\n", {"masks": True}, "holds the masks"),
        array_masks_first=("mask,image\nx.npy,x.jpg\n", {"masks": True}, "holds the masks"),
        wrong_root=("val/x.jpg 4\nval/y.jpg 2\n", {}, "line 1: .*val/x.jpg.*root="),
        no_suffix=("x 4\ny 2\n", {}, "suffix="),
        mistyped_first_row=("x.jgp 4\ny.jpg 2\n", {}, "line 1: .*header="),
        header_or_missing_file=("w,auk\nx,emu\n", {"suffix": ".jpg"}, "line 1: .*header="),
        header_denied=("file,label\nx.jpg,4\n", {"header": False}, "line 1: 'file' names no image"),
        which_label=("file,age,ward\nx.jpg,30,2\n", {}, "'age', 'ward'.*label_column="),
        index_or_label=("1 x.jpg\n2 y.jpg\n3 z.jpg\n", {}, "label_column="),
        columns_before_path=("0 1 x.jpg\n0 0 y.jpg\n", {"name": "list.lst"}, "label_column="),
        which_path=("x.jpg x.png\n", {}, "path_column="),
        unknown_column=("file,age\nx.jpg,30\n", {"label_column": "sex"}, "label_column='sex'.*'age'"),
        wrong_encoding=("é.jpg 1\n".encode("cp1252"), {}, "encoding="),
        unknown_encoding=("x.jpg 1\n", {"encoding": "morse"}, "encoding="),
        lost_mask=("x.jpg x.png\ny.jpg\n", {"masks": True}, "line 2: expected 2 columns"),
        label_for_mask=("x.jpg 4\n", {"masks": True}, "holds the masks"),
        mask_without_extension=("image,mask\nx.jpg,x\n", {"masks": True}, "holds the masks"),
        three_paths=("x.jpg x.png y.png\n", {"masks": True}, "holds the masks"),
        masks_elsewhere=("x.jpg gt/x.png\n", {"masks": True}, "gt/x.png.*root="),
    ),
)
def test_refusals_name_the_file_and_the_cause(read, text, options, message):
    with pytest.raises(ValueError, match=rf"list\.(txt|lst).*{message}"):
        read(text, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"header": 0},
        {"label_type": "name"},
        {"delimiter": "\\t"},
        {"classes": "auk"},
        {"classes": {"cat": 1, "dog": 0}},
        {"classes": ["a", "a"]},
    ],
    ids=str,
)
def test_bad_options_are_named(read, options):
    with pytest.raises((TypeError, ValueError), match=f"^{next(iter(options))} "):
        read("x.jpg 0\n", **options)


@pytest.mark.parametrize(
    "text",
    cases(
        space="my x.jpg gt/my x.png\ny.jpg y.png\n",
        tab="my x.jpg\tgt\\my x.png\r\ny.jpg\ty.png\r\n",
        comma="my x.jpg, gt/my x.png\ny.jpg, y.png\n",
        sizes="my x.jpg gt/my x.png 64 48\ny.jpg y.png 64 48\n",
        mask_first=",mask,image\n0,gt/my x.png,my x.jpg\n1,y.png,y.jpg\n",
        long_mask_name="segmentation_mask,image\ngt/my x.png,my x.jpg\ny.png,y.jpg\n",
        only_the_mask_named="ground_truth,input\ngt/my x.png,my x.jpg\ny.png,y.jpg\n",
        only_the_image_named="outline,image\ngt/my x.png,my x.jpg\ny.png,y.jpg\n",
        json_by_path='{"my x.jpg": "gt/my x.png", "y.jpg": "y.png"}',
        words_in_names="fpath_segm,fpath_img\ngt/my x.png,my x.jpg\ny.png,y.jpg\n",
        pandas_names="0,1\nmy x.jpg,gt/my x.png\ny.jpg,y.png\n",
        json_array='[{"mask": "gt/my x.png", "image": "my x.jpg"}, {"mask": "y.png", "image": "y.jpg"}]',
        names_in_a_comment="# image mask\nmy x.jpg gt/my x.png\ny.jpg y.png\n",
        third_path="image;depth;label\nmy x.jpg;z.jpg;gt/my x.png\ny.jpg;z.jpg;y.png\n",
    ),
)
def test_mask_lists(read, tmp_path, text):
    data = read(text, [*FILES, "my x.jpg", "gt/my x.png"], masks=True)
    assert relative(data.paths, tmp_path) == ["my x.jpg", "y.jpg"]
    assert relative(data.targets, tmp_path) == ["gt/my x.png", "y.png"]


def test_mask_list_of_images_alone(read):
    data = read("x.jpg\nmy y.jpg\n", masks=True)
    assert len(data.paths) == 2
    assert data.targets is None


def test_class_names_warn_once_unless_given(read):
    with pytest.warns(UserWarning, match="classes=") as caught:
        assert read("x.jpg tern\ny.jpg NA\nz.jpg tern\n").classes == ["NA", "tern"]
    assert len(caught) == 1
    with warnings.catch_warnings(action="error"):
        assert read("x.jpg tern\n", classes=["tern", "auk"]).classes == ["tern", "auk"]


TRAIN, VAL = "{0}x.jpg,auk\n{0}y.jpg,gull\n{0}z.jpg,tern\n", "{0}x.jpg,tern\n{0}y.jpg,gull\n"


@pytest.mark.parametrize(
    ("train", "val"),
    [("train.csv", "val.csv"), ("Training_set.csv", "Testing_set.csv"), ("train/labels.csv", "valid/labels.csv")],
)
def test_a_held_out_list_is_numbered_as_the_training_list(read, tmp_path, train, val):
    for name in train, val:
        (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / train).write_text(TRAIN.format(f"{tmp_path}/"))  # Not opened, as in a script that only evaluates.
    with warnings.catch_warnings(action="error"):
        data = read(VAL.format(f"{tmp_path}/"), name=val)
    assert (data.classes, list(data.targets)) == (["auk", "gull", "tern"], [2, 1])


def test_lists_that_would_disagree_are_refused(read):
    read(TRAIN.format(""), name="train.csv")
    with pytest.raises(ValueError, match=r"val\.csv would give the class 'gull' the id 2, but in .*train\.csv it is 1"):
        read(VAL.format("") + "z.jpg,auk\nz.jpg,emu\n", name="val.csv")
    with pytest.raises(ValueError, match=r"fold2\.csv would give .* the same classes="):
        read(VAL.format(""), name="fold2.csv")
    assert list(read(VAL.format(""), name="fold2.csv", classes=["auk", "gull", "tern"]).targets) == [2, 1]
    assert read("x.jpg,tern\ny.jpg,van\nz.jpg,wall\n", name="test.csv").classes == ["tern", "van", "wall"]


@pytest.mark.parametrize(
    ("text", "suffix"), [("w.jpg 4\nx.jpg 2\n", ""), ("w 4\nx 2\n", ".jpg"), ("id,kind\nw1,b\nx,a\n", ".jpg")]
)
def test_a_missing_first_image_keeps_its_row(read, text, suffix):
    assert len(read(text, suffix=suffix).paths) == 2


def test_root_and_absolute_paths(read, tmp_path):
    data = read(f"{tmp_path}/x.jpg 0\ny.jpg 1\n", ["x.jpg", "in/y.jpg"], root=tmp_path / "in")
    assert relative(data.paths, tmp_path) == ["x.jpg", "in/y.jpg"]


def test_lines_count_everything_in_the_file(read):
    with pytest.raises(ValueError, match="line 30006: 'x'"):
        read('file,label,note\r\n\r\n# c\r\nx.jpg,1,"a\r\nb"\r\n' + "y.jpg,1,\r\n" * 30_000 + "z.jpg,x,\r\n")


def test_a_long_list_probes_few_files_and_keeps_no_object_a_row(read, monkeypatch):
    text = "".join(f"train/{at // 100:09}/{at:016}.JPEG {at // 100}\n" for at in range(20_000)).encode()
    files, probes, stat = [f"train/{0:09}/{0:016}.JPEG"], itertools.count(), os.stat
    read(f"{files[0]} 0", files)  # So that imports on first use aren't counted.
    monkeypatch.setattr(os, "stat", lambda *args, **options: (next(probes), stat(*args, **options))[1])
    tracemalloc.start()
    try:
        data = read(text, files)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert len(data.paths) == 20_000
    assert next(probes) < 500
    assert held < 2 * len(text)
