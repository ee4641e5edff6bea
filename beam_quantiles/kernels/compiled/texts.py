"""Numbering the distinct ones among some texts, in a hash table with open addressing."""

from typing import Any

import numba
import numpy as np
import pyarrow as pa
from llvmlite import ir
from numba import uint64
from numba.extending import intrinsic

from beam_quantiles.kernels.compiled.calling import kernel, readonly

_WORD = 8  # bytes, which are hashed and compared at once
_FIRST_SLOTS = 1 << 10
_ROWS_FOR_A_FIRST_SLOT = 16
_ODD = np.uint64(0x9E3779B97F4A7C15)  # a product with it loses no bit


def distinct_texts(texts: pa.Array) -> tuple[pa.Array, np.ndarray]:
    _, offset_buffer, data_buffer = texts.buffers()
    offset_type = np.int32 if texts.type == pa.string() else np.int64
    offsets = np.frombuffer(offset_buffer, offset_type, texts.offset + len(texts) + 1)
    offsets = offsets[texts.offset :]
    characters = np.frombuffer(data_buffer or b"", np.uint8)
    if len(characters) < int(offsets[-1]) + _WORD:  # the last word is read whole
        characters = np.concatenate(
            [characters[offsets[0] : offsets[-1]], np.zeros(_WORD, np.uint8)]
        )
        offsets = offsets - offsets[0]

    codes = np.empty(len(texts), np.int64)
    first_rows = np.empty(len(texts), np.int64)
    num_slots = max(_FIRST_SLOTS, 1 << (len(texts) // _ROWS_FOR_A_FIRST_SLOT).bit_length())
    slots = np.zeros((min(num_slots, 1 << 14), 2), np.uint64)
    row = num_distinct = 0
    while True:
        row, num_distinct = _number(
            readonly(offsets), readonly(characters), slots, codes, first_rows, row, num_distinct
        )
        if row == len(texts):
            return texts.take(first_rows[:num_distinct]), codes
        fuller = slots
        slots = np.zeros((4 * len(fuller), 2), np.uint64)
        _move(fuller, slots)


@intrinsic
def _word_at(_: Any, address: Any) -> Any:
    """The eight bytes at any address, which numba would read one by one."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(arguments[0], ir.IntType(64).as_pointer())
        return builder.load(pointer, align=1)

    return numba.uint64(numba.int64), generate


@kernel
def _last_word(address: int, length: int) -> Any:
    """Of a text, with zeros for the bytes beyond it."""
    whole = max(length - 1, 0) // _WORD * _WORD
    half_of_the_bits = uint64(4 * (length - whole))
    mask = ((uint64(1) << half_of_the_bits) << half_of_the_bits) - uint64(1)
    return _word_at(address + whole) & mask


@kernel
def _mixed(bits: Any) -> Any:
    """Different bits give different results, so a text of one word needs no comparing."""
    product = bits * _ODD
    return (product ^ (product >> uint64(32))) * _ODD


@kernel
def _are_equal(first: int, second: int, length: int) -> bool:
    difference = _last_word(first, length) ^ _last_word(second, length)
    for at in range(0, length - _WORD, _WORD):
        difference |= _word_at(first + at) ^ _word_at(second + at)
    return bool(difference == 0)


@kernel
def _first_slot(hashed: Any, last_slot: Any) -> Any:
    return (hashed >> uint64(32)) & last_slot


@kernel
def _number(
    offsets: np.ndarray,
    characters: np.ndarray,
    slots: np.ndarray,
    codes: np.ndarray,
    first_rows: np.ndarray,
    first_row: int,
    num_distinct: int,
) -> tuple[int, int]:
    """Goes on until the table is a third full. Returns the next row, and the number of texts.

    A slot has a hash; and in the two halves of a word, the text's code plus 1 and its length.
    """
    base = np.int64(characters.ctypes.data)
    last_slot = uint64(len(slots) - 1)
    half = uint64(32)
    for row in range(first_row, len(codes)):
        address = base + offsets[uint64(row)]
        length = np.int64(offsets[uint64(row + 1)] - offsets[uint64(row)])
        hashed = _mixed(_last_word(address, length))
        for at in range(0, length - _WORD, _WORD):
            hashed = _mixed(hashed ^ _word_at(address + at))

        slot = _first_slot(hashed, last_slot)
        while True:
            held = slots[slot, 1]
            code: Any = np.int64(held >> half) - 1
            if held == 0:
                if 3 * num_distinct > len(slots):
                    return row, num_distinct
                code = num_distinct
                num_distinct += 1
                first_rows[uint64(code)] = row
                slots[slot, 0] = hashed
                slots[slot, 1] = (uint64(num_distinct) << half) | uint64(np.uint32(length))
                break
            is_alike = slots[slot, 0] == hashed and np.uint32(held) == np.uint32(length)
            if is_alike and (
                length <= _WORD
                or _are_equal(address, base + offsets[uint64(first_rows[uint64(code)])], length)
            ):
                break
            slot = (slot + uint64(1)) & last_slot
        codes[uint64(row)] = code
    return len(codes), num_distinct


@kernel
def _move(fuller: np.ndarray, slots: np.ndarray) -> None:
    last_slot = uint64(len(slots) - 1)
    for old in range(len(fuller)):
        if fuller[old, 1]:
            slot = _first_slot(fuller[old, 0], last_slot)
            while slots[slot, 1]:
                slot = (slot + uint64(1)) & last_slot
            slots[slot, 0] = fuller[old, 0]
            slots[slot, 1] = fuller[old, 1]
