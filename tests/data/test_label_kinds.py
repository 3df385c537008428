from ge2ae.data.dataset import all_layouts
from ge2ae.data.label_kinds import BUILT_IN_KINDS, label_kind


def test_each_built_in_kind_has_a_layout_and_borrows_only_from_built_in_kinds():
    read = {layout.labels for layout in all_layouts()}
    assert all(read & {kind.name, *kind.also_reads} for kind in BUILT_IN_KINDS.values())
    for kind in BUILT_IN_KINDS.values():
        assert label_kind(kind.name) is kind
        assert {*kind.also_reads, *kind.falls_back_on} <= set(BUILT_IN_KINDS)


def test_a_plug_ins_word_gives_a_kind_of_which_nothing_is_assumed():
    depth = label_kind("depth")
    assert depth.name == "depth"
    assert depth.is_labelled
    assert not depth.is_built_in
    assert not depth.has_classes
    assert not depth.has_one_input_size
