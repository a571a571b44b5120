"""`lanes` in plain Python, with one lane. The kernel's source runs on it without being compiled."""

import ctypes
from dataclasses import dataclass
from typing import Any

import numpy as np

WIDTH = 1
MANY_REGISTERS = True
Lanes = Rows = Places = Any

_fma = ctypes.CFUNCTYPE(*[ctypes.c_double] * 4)(("fma", ctypes.CDLL(None)))
splat, sqrt, floor, some = np.float64, np.sqrt, np.floor, bool


@dataclass(frozen=True, slots=True)
class _Pointer:
    address: int
    stored: type
    read: type

    def __add__(self, count):
        return _Pointer(self.address + 8 * int(count), self.stored, self.read)

    def __getitem__(self, index):
        return self.read(self.stored.from_address(self.address + 8 * int(index)).value)

    def __setitem__(self, index, value):
        self.stored.from_address(self.address + 8 * int(index)).value = value


peek, poke = _Pointer.__getitem__, _Pointer.__setitem__


def rows_at(address):
    return _Pointer(int(address), ctypes.c_double, splat)


def places_at(address):
    return _Pointer(int(address), ctypes.c_int64, int)


def places_in(rows):
    return places_at(rows.address)


def singles(rows, index):
    return splat(ctypes.c_float.from_address(rows.address + 4 * int(index)).value)


def kernel(function):
    return function


inlined = kernel


def fma(a, b, c):
    return splat(_fma(a, b, c))


def where(mask, a, b):
    return splat(a if mask else b)


def larger(a, b):
    return where(a > b, a, b)


def smaller(a, b):
    return where(a < b, a, b)


def power_of_two(n):
    return splat(2) ** n


def binary_exponent(x):
    return splat(np.frexp(x)[1] - 1)


def many_registers():
    return MANY_REGISTERS


def take_ticket(counter):
    counter[0] += 1
    return int(counter[0]) - 1
