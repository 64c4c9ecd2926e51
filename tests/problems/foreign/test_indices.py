import msgspec
import numpy as np
import pytest
from foreignkit import definition, paged_attention

from kernelstudy.problems.foreign.indices import Indices
from kernelstudy.problems.foreign.schema import Definition


def drawn(document, seed=0, **sizes):
    found = msgspec.convert(document, Definition)
    return Indices(found, found.sizes(sizes)).draw(seed)


def paged(batch, queries, used, pages, seed=0):
    sizes = {"batch": batch, "ends": batch + 1, "queries": queries, "used": used, "pages": pages}
    return drawn(paged_attention(), seed, **sizes)


def lengths(found):
    keys = (np.diff(found["kv_indptr"]) - 1) * 4 + found["kv_last_page_len"]
    return list(zip(np.diff(found["qo_indptr"]), keys, strict=True))


@pytest.mark.parametrize("sizes", [(1, 1, 1, 1), (1, 8, 2, 2), (3, 7, 11, 13), (40, 300, 115, 900)])
def test_every_sequence_has_pages_of_its_own_and_a_key_for_each_query(sizes):
    _, queries, used, pages = sizes
    for seed in range(5):
        found = paged(*sizes, seed)
        assert found["qo_indptr"][[0, -1]].tolist() == [0, queries]
        assert found["kv_indptr"][[0, -1]].tolist() == [0, used]
        assert len(set(found["kv_indices"]) & set(range(pages))) == used
        assert set(found["kv_last_page_len"]) <= {1, 2, 3, 4}
        assert all(1 <= asked <= keys for asked, keys in lengths(found))


def test_another_seed_gives_other_tables_for_the_same_work():
    one, other = (paged(9, 50, 40, 60, seed) for seed in (1, 2))
    assert all((one[name] != other[name]).any() for name in one)
    assert sorted(lengths(one)) == sorted(lengths(other))


def test_sizes_that_are_too_small_still_give_values_in_range():
    found = paged(batch=5, queries=2, used=3, pages=2)
    assert set(found["kv_indices"]) == {0, 1}
    assert (np.diff(found["kv_indptr"]) >= 0).all() and found["kv_indptr"][-1] == 3


def test_offsets_of_no_sequence_are_refused():
    with pytest.raises(ValueError, match="ends"):
        paged(0, 1, 1, 1)


def with_integers(**declared):
    axes = {name: {"type": "var"} for name in ("rows", "width", "pages", "page_size")}
    inputs = {"cache": {"shape": ["pages", "page_size"], "dtype": "float32"}}
    inputs |= {name: {"dtype": "int32", **x} for name, x in declared.items()}
    return drawn(definition(axes=axes, inputs=inputs), rows=3, width=10, pages=2, page_size=4)


def test_token_indices_are_padded_only_where_the_description_allows_it():
    plain = {"shape": ["rows", "width"]}
    padded = plain | {"description": "Values of -1 are padding."}
    found = with_integers(sparse_indices=padded, token_ids=plain)
    assert [sorted(row) for row in found["sparse_indices"]] == [[-1, -1, *range(8)]] * 3
    assert set(found["token_ids"].flat) == set(range(8))


def test_lengths_fit_their_table_and_other_integers_are_left_alone():
    rows, table = {"shape": ["rows"]}, {"shape": ["rows", "width"]}
    found = with_integers(block_table=table, seq_lens=rows, counts=rows)
    assert found.keys() == {"block_table", "seq_lens"}
    assert set(found["seq_lens"]) <= set(range(1, 41))
