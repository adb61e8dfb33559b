"""A word must leave the same tokens wherever it stands, in any script."""

import zlib

import jax.numpy as jnp
import numpy as np
import pytest

from filters.auto import tokens
from filters.auto.rows import Columns


def read(text):
    row = Columns(0, 0, False, False, 96).read(jnp.array(tokens(text)))
    return set(np.asarray(row.tokens)[np.asarray(row.has_token)].tolist())


def test_english_has_the_hashes_that_stored_models_hold():
    words = ["café", "~café", "’", "~’", "refunds", "~refu", "0800", "~0000", "❤", "~❤", "\ufe0f"]
    assert tokens("Café’ REFUNDS 0800 ❤\ufe0f", 11) == [zlib.crc32(w.encode()) for w in words]


@pytest.mark.parametrize(
    ("before", "word", "after"),
    [
        ("我昨天买的东西坏了想要", "退款", "请尽快处理谢谢"),
        ("这个东西很", "差", "不要买"),
        ("このラーメンはとても", "おいしい", "と思いました"),
        ("ฉันต้องการ", "คืนเงิน", "สำหรับสินค้านี้"),
        ("ຂ້ອຍຕ້ອງການ", "ເງິນ", "ຄືນ"),
        ("ខ្ញុំចង់បាន", "ប្រាក់", "វិញ"),
        ("ကျွန်တော်", "ပိုက်ဆံ", "ပြန်လိုချင်တယ်"),
        ("빠른 ", "환불", "을 원합니다"),
        ("我的", "iPhone", "坏了"),
        ("मुझे ", "वापसी", " चाहिए"),
    ],
)
def test_a_word_is_found_among_others(before, word, after):
    assert read(word) <= read(before + word + after)
    assert read(word) - read(before + after)


@pytest.mark.parametrize("place", [0, 80, 160])
def test_a_word_is_found_anywhere_in_a_paragraph(place):
    text = "".join(map(chr, range(0x4E00, 0x4E00 + 160)))
    assert read("退") | read("款") <= read(text[:place] + "退款" + text[place:])


@pytest.mark.parametrize("word", ["किताब", "புத்தகம்", "كِتَاب"])
def test_marks_do_not_part_a_word(word):
    assert len(read(word)) == 2  # itself and its stem


@pytest.mark.parametrize(
    ("variant", "plain"), [("ＲＥＦＵＮＤ１２", "refund12"), ("ｶﾞｽ", "ガス"), ("كِتَاب", "كتاب")]
)
def test_other_forms_of_the_same_letters_are_the_same(variant, plain):
    assert read(variant) == read(plain)
