"""Files as sequencers, scanners and pose trackers write them, each against a clean twin."""

import shutil
import warnings

import h5py
import numpy as np
import pandas as pd
import pytest
import tifffile
import torch

from unbraid import sepclr, sta
from unbraid.sepclr.config import Columns
from unbraid.sepclr.data.features import dense
from unbraid.sepclr.data.reading import read_cohort
from unbraid.shared import InputError, InputWarning
from unbraid.shared.data import Clock, keypoint_files, match_names, open_videos
from unbraid.shared.report import Report, new_figure
from unbraid.sta.data.labels import read_labels

pytestmark = pytest.mark.filterwarnings("ignore::unbraid.shared.InputWarning")
RATE = {"frame_rate": 30}


@pytest.fixture(scope="module")
def files(inputs):
    return inputs / "instruments"


def turned(path, samples):
    return read_cohort(path, Columns(transpose=True, phenotypes=str(samples)))


def assert_alike(cohort, twin):
    assert (cohort.features, cohort.groups.tolist()) == (twin.features, twin.groups.tolist())
    np.testing.assert_allclose(dense(cohort.samples), dense(twin.samples))


@pytest.mark.parametrize(
    ("name", "known", "wanted"),
    [
        ("s01", ["S01", "S02"], ["S01"]),
        ("0010001", ["10001", "1000"], ["10001"]),
        ("X1.T", ["1-T", "11-T"], ["1-T"]),
        ("bams/S1.sorted.bam", ["S1", "S10"], ["S1"]),
        ("out/S1Aligned.sortedByCoord.out.bam", ["S1"], ["S1"]),
        ("Р–1", ["P-1"], ["P-1"]),
        ("sub-01/anat/sub-01_T1w.nii.gz", ["sub-01", "sub-010"], ["sub-01"]),
        ("cases/p7/t1.nii", ["p7", "p8"], ["p7"]),
        (
            "D:\\day 1\\m1.mp4",
            ["day 1/m1DLC_netshuffle1.h5", "day 2/m1DLC_netshuffle1.h5"],
            ["day 1/m1DLC_netshuffle1.h5"],
        ),
        ("m1.mp4", ["labels.v001.000_m1.analysis.h5"], ["labels.v001.000_m1.analysis.h5"]),
        ("a", ["x/a.mp4", "y/a.mp4"], ["x/a.mp4", "y/a.mp4"]),
        ("1.10", ["1.1"], None),
        ("P1.pre", ["P1.post"], None),
        ("case/001.png", ["control/001.png"], None),
    ],
)
def test_names_are_matched_through_their_spelling(name, known, wanted):
    assert match_names([name], known, people=True).get(name) == wanted


@pytest.mark.parametrize(
    "file", ["m1.mp4.230101_120000.predictions.slp", "m1.proofread.analysis.h5", "train/m1.csv"]
)
def test_a_video_is_found_under_its_trackers_name(file):
    assert match_names(["D:/videos/m1.mp4"], [file, "m10.csv"]) == {"D:/videos/m1.mp4": [file]}
    assert match_names(["m1.side.mp4"], ["m1.top.mp4"]) == {}


def test_recordings_with_like_names_are_all_read(tmp_path):
    names = ["m1.day1", "m1.day2", "OF_DLC_m1", "OF_DLC_m2", "a.000_v.analysis", "b.000_v.analysis"]
    for name in names:
        (tmp_path / f"{name}.csv").write_text("nose.x,nose.y,tail.x,tail.y\n")
    assert len(keypoint_files(tmp_path)) == 6


def test_two_scorers_of_one_video_keep_their_bouts(tmp_path):
    rows = ["A,STOP,0.5", "A,START,1", "B,START,1.2", "A,STOP,5", "B,STOP,5.2"]
    header = "Media file name,Behavior,Observation id,Behavior type,Time\n"
    (tmp_path / "a.csv").write_text(header + "".join(f"m.mp4,walk,{row}\n" for row in rows))
    bouts = read_labels(tmp_path / "a.csv", {"m.mp4": Clock(8, 30)}).table
    assert bouts[["start", "end"]].to_numpy().tolist() == [[1, 5], [1.2, 5.2]]


def test_two_samples_never_take_one_row_by_their_spelling():
    assert match_names(["1", "01", "002", "02"], ["1", "2"], people=True) == {"1": ["1"]}


@pytest.mark.parametrize(
    "name", ["htseq.tsv", "featurecounts.txt", "gene_id_and_name.tsv", "featurecounts_bam.txt"]
)
def test_a_counters_table_is_its_counts(files, name):
    tables = files / "tables"
    assert_alike(*(turned(tables / n, tables / "samples.csv") for n in (name, "counts.tsv")))


def test_gct_geo_and_r(files, tmp_path):
    tables = files / "tables"
    counts = pd.read_csv(tables / "counts.tsv", sep="\t").rename(columns={"gene": "Name"})
    counts.insert(1, "Description", "na")
    (tmp_path / "a.gct").write_text("#1.2\n60\t16\n" + counts.to_csv(sep="\t", index=False))
    twin = turned(tables / "counts.tsv", tables / "samples.csv")
    assert len(twin.features) == 60
    assert_alike(turned(tmp_path / "a.gct", tables / "samples.csv"), twin)
    assert_alike(turned(tables / "r_names.tsv", tables / "r_names_samples.csv"), twin)
    assert turned(tables / "GSE1_series_matrix.txt", tables / "gsm.csv").samples.shape == (16, 60)
    total = counts.iloc[:, 2:].sum().to_frame().T.assign(Name="Total")
    moved = pd.concat([counts, total])[[*counts.columns[2:], "Name"]]
    text = moved.to_csv(index=False).replace("1708", "１７０８")
    (tmp_path / "moved.csv").write_text(text, "utf-8")
    assert_alike(turned(tmp_path / "moved.csv", tables / "samples.csv"), twin)
    counts.to_parquet(tmp_path / "a.parquet")
    assert_alike(turned(tmp_path / "a.parquet", tables / "samples.csv"), twin)
    counts.loc[1, "Name"] = "GENE1"
    counts.to_csv(tmp_path / "twice.csv", index=False)
    assert turned(tmp_path / "twice.csv", tables / "samples.csv").features[:2] == [
        "GENE1",
        "GENE1-1",
    ]


@pytest.mark.parametrize(
    ("name", "twin"),
    [("decimal", "cohort"), ("spark", "cohort"), ("group_spelling", "group_spelling")],
)
def test_parquet_is_read_as_a_csv_is(files, name, twin):
    paths = (files / "tables" / n for n in (f"{name}.parquet", f"{twin}.csv"))
    assert_alike(*(read_cohort(path, Columns()) for path in paths))


def test_phenotypes_are_joined_and_win(files):
    joined = Columns(phenotypes=str(files / "tables/unpadded_samples.csv"))
    assert len(read_cohort(files / "tables/padded.csv", joined)) == 24
    for data, table in (("by_batch", "by_batch.csv"), ("bids", "bids/participants.tsv")):
        cohort = read_cohort(
            files / "volumes" / data, Columns(phenotypes=str(files / "volumes" / table))
        )
        assert sorted(cohort.groups.tolist()) == ["case"] * 6 + ["control"] * 6


def test_two_scans_of_one_participant_are_one_subject(files, tmp_path):
    folder = shutil.copytree(files / "volumes/bids", tmp_path / "bids")
    shutil.copy(files / "volumes/by_batch/0/s02.nii.gz", folder / "sub-01/anat/sub-01_T2w.nii.gz")
    cohort = read_cohort(folder, Columns(phenotypes=str(folder / "participants.tsv")))
    assert len(cohort) == 13
    assert cohort.subjects[0] == cohort.subjects[1]


def test_expression_matrices(files, tmp_path):
    folder = files / "anndata"
    model = sepclr.train(folder / "clean.h5ad", tmp_path / "a", method="pca", score=False)
    with pytest.warns(InputWarning, match="expects counts"):
        model.embed(folder / "logged.h5ad")
    assert "not logged" in " ".join(sepclr.check(folder / "logged.h5ad", tmp_path / "b").summary)
    assert (
        len(set(read_cohort(folder / "dup_var_clash.h5ad", Columns(exclude="G9")).features)) == 59
    )
    for name, reader in (("filtered_feature_bc_matrix.h5", "h5"), ("tenx", "mtx")):
        with pytest.raises(InputError, match=f"scanpy.read_10x_{reader}"):
            read_cohort(folder / name, Columns())


@pytest.mark.parametrize(
    "name",
    [
        *("scout_first", "series_id_per_slice", "scout_same_series", "with_contours"),
        *("enhanced", "jpeg_lossless", "xray_mono1_16", "xray_two_depths"),
    ],
)
def test_dicom_is_its_twin(files, name):
    paths = (files / "dicom" / n for n in (name, "xray" if "xray" in name else "clean"))
    cohort, twin = (read_cohort(path, Columns()) for path in paths)
    assert (cohort.kind, cohort.groups.tolist()) == (twin.kind, twin.groups.tolist())
    for row in (0, 11):
        torch.testing.assert_close(cohort.samples[row], twin.samples[row], atol=1e-3, rtol=0)
        assert cohort.samples.geometry(row) == twin.samples.geometry(row)


def test_a_stack_has_its_own_axes_and_clock(files, tmp_path):
    planes = tifffile.imread(files / "tiff/time_and_depth.tif")
    facts = {"axes": "ZTYX", "TimeIncrement": 500, "TimeIncrementUnit": "ms"}
    tifffile.imwrite(tmp_path / "a.ome.tif", planes.swapaxes(0, 1), metadata=facts)
    for path in (*(files / "tiff").iterdir(), tmp_path / "a.ome.tif"):
        footage = open_videos(path)
        frames = [frame.pixels()[0] for frame in footage.videos[0].frames()]
        assert (footage.fps, len(frames)) == (2, 24)
    assert np.corrcoef(frames[5].flatten(), planes[5].max(0).ravel())[0, 1] > 0.999


@pytest.fixture(scope="module")
def model(files, tmp_path_factory):
    with warnings.catch_warnings(action="ignore"):
        return sta.train(files / "poses/whole", tmp_path_factory.mktemp("run"), fields=2, **RATE)


def test_pieces_of_a_track_are_one_animal(files, model, tmp_path):
    poses = files / "poses"
    pieces, whole = (
        sta.compare(model, poses / name, poses / "four_groups.csv", **RATE)
        for name in ("fragments", "whole")
    )
    assert len(pieces.subjects) == 4
    np.testing.assert_allclose(pieces.usage, whole.usage, atol=0.02)
    with h5py.File(poses / "pair.analysis.h5") as pair, h5py.File(tmp_path / "a.h5", "w") as cut:
        tracks = np.tile(pair["tracks"][:], (2, 1, 1, 1))
        tracks[:2, ..., 120:] = tracks[2:, ..., :120] = np.nan
        cut.update(tracks=tracks, node_names=pair["node_names"][:])
    with pytest.raises(InputError, match="4 tracks, but 2 animals"):
        model.annotate(tmp_path / "a.h5", **RATE)


@pytest.mark.parametrize("name", ["untracked.analysis.h5", "untracked.slp"])
def test_untracked_animals_are_refused(files, model, name):
    with pytest.raises(InputError, match="Run the tracker"):
        model.annotate(files / "poses" / name, **RATE)


def test_animals_keep_their_numbers_and_names(files, model, tmp_path):
    poses = files / "poses"
    found = sta.compare(model, poses / "first_absent", poses / "first_absent_groups.csv", **RATE)
    assert [group for name, group in found.subjects if "cage2" in name] == ["wild"] * 2
    for name in ("pair.analysis.csv", "pair.analysis.h5", "pair.csv"):
        table = pd.read_csv(model.export(poses / name, tmp_path / f"{name}.csv", **RATE)[1])
        assert set(zip(table.animal, table.animal_name, strict=True)) == {
            (0, "male"),
            (1, "female"),
        }
    found = sta.compare(model, poses / "pair.csv", poses / "named_groups.csv", **RATE)
    assert found.subjects == [("pair.csv, male", "m"), ("pair.csv, female", "f")]


@pytest.mark.parametrize(
    ("name", "groups", "count"),
    [("with_filtered", "groups", 6)]
    + [(name, "two_groups", 2) for name in ("with_labeled_video", "with_skeleton", "old_names")],
)
def test_each_recording_is_read_once(files, model, name, groups, count, tmp_path):
    poses = files / "poses"
    assert len(sta.compare(model, poses / name, poses / f"{groups}.csv", **RATE).subjects) == count
    assert f"{count} recording" in " ".join(sta.check(poses / name, tmp_path, **RATE).summary)


def test_keypoints_obey_max_cells(files, model):
    with pytest.raises(InputError, match="--max-cells"):
        model.annotate(files / "poses/one.csv", max_cells=100, **RATE)


@pytest.mark.parametrize(
    ("name", "twin", "poses"),
    [(name, "plain", "one") for name in ("events", "aggregated_own_id", "accent_typed_twice")]
    + [("two_subjects", "two_animals", "pair")],
)
def test_boris_gives_the_labels_of_a_plain_table(files, model, name, twin, poses):
    ours, theirs = (
        sta.evaluate(model, files / f"poses/{poses}.csv", labels=files / f"labels/{n}.csv", **RATE)
        for n in (name, twin)
    )
    assert ours.scores["model"] == pytest.approx(theirs.scores["model"])
    assert ours.scores["model"]["frame_accuracy"] > 0.6


def test_labels_in_other_scripts_are_given_as_text(tmp_path):
    figure, (panel,) = new_figure(1)
    panel.plot([0, 1], label="患者")
    panel.set_yticks([0, 1], ["déjà", "对照"])
    panel.legend()
    report = Report("", "")
    with warnings.catch_warnings(action="error"):  # of a glyph that is missing
        report.figure("", figure)
    report.save(tmp_path / "a.html")
    assert "[1] is 对照. [2] is 患者." in (tmp_path / "a.html").read_text("utf-8")
