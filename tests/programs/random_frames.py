"""Seeded kernels whose functions pass pointers to their local arrays around, for local_memory.py.

Each is correct if its second argument is 0. Otherwise one access goes far past its array.
"""

import random

TYPES = ("char", "short", "int", "long long")
HEAD = """
template <int N> struct Words { int v[N]; };
__device__ __noinline__ void* Pick(void* a, void* b, int which) { return which ? a : b; }
"""


class Function:
    def __init__(self, rng, name, callee):
        self.rng, self.name, self.callee = rng, name, callee
        self.words = rng.choice((2, 14, 90))
        self.arrays = [
            (f"a{i}", rng.choice(TYPES), rng.randint(4, 40)) for i in range(rng.randint(1, 4))
        ]
        self.arrays.append(("own", "int", rng.randint(4, 40)))

    def number(self, value):
        """The compiler sees a part of it, which it may fold into an address."""
        hidden = self.rng.randrange(64)
        return f"(out[{hidden}] + {value - hidden})" if self.rng.random() < 0.8 else str(value)

    def element(self):
        rng = self.rng
        name, kind, size = rng.choice(self.arrays)
        at = rng.choice((0, size - 1, rng.randrange(size)))
        shift, few = rng.randint(-50, 50), self.number(rng.randrange(4))
        either = f"out[{rng.randrange(2)}]"
        return rng.choice(
            (
                f"{name}[{self.number(at)}]",
                f"({name} + {size})[-{self.number(size - at)}]",
                f"({name} + {shift})[{self.number(at - shift)}]",
                f"*({kind}*)((size_t){name} + sizeof({kind}) * {self.number(at)})",
                f"((char*){name})[{self.number(size)} * sizeof({kind}) - 1]",
                f"({either} ? own : given)[{few}]",
                f"((int*)Pick(own, given, {either}))[{few}]",
                f"*(int*)((size_t)(own + {few}) + ((size_t)given - (size_t)own))",
                f"given[{few}]",
                f"copy.v[{self.number(rng.randrange(self.words))}]",
            )
        )

    def statement(self):
        rng = self.rng
        (to, _, room), (source, kind, size) = rng.choices([*self.arrays, ("given", "int", 4)], k=2)
        count = self.number(min(room, size))
        return rng.choice(
            (
                f"sum = sum * 3 + {self.element()};",
                f"{self.element()} += sum & 15;",
                f"for (int i = 0; i < {count}; ++i) {to}[i] += {source}[{size - 1} - i] & 7;",
                f"for ({kind}* p = {source} + {size}; p != {source} + out[0];) sum ^= *--p;",
                f"if (out[{rng.randrange(2)}]) sum += {self.element()} - {self.element()};",
            )
        )

    def call(self, given):
        return (
            f"{{ Words<{self.words}> words; for (int i = 0; i < {self.words}; ++i)"
            f" words.v[i] = out[i & 63]; sum += {self.name}(out, {given}, words, 1, more); }}"
        )

    def source(self, planted):
        rng = self.rng
        lines = [
            f"alignas({rng.choice((8, 8, 16, 64))}) {kind} {name}[{size}];"
            f" for (int i = 0; i < {size}; ++i) {name}[i] = out[i];"
            for name, kind, size in self.arrays
        ]
        body = [self.statement() for _ in range(rng.randint(4, 14))]
        if self.callee:
            body.append(self.callee.call(rng.choice(("own", "given"))))
        if rng.random() < 0.3:
            body.append(f"if (left) sum = sum * {self.name}(out, own, copy, left - 1, more) + 1;")
        if planted:
            body.append("sum += ((volatile int*)own)[out[1] + 4000 * more];")
        rng.shuffle(body)
        return "\n".join(
            (
                f'extern "C" __device__ __noinline__ unsigned {self.name}(const int* out,'
                f" int* given, Words<{self.words}> copy, int left, int more) {{ unsigned sum = 0;",
                *lines,
                *body,
                "return sum; }\n",
            )
        )


def kernel(seed):
    rng = random.Random(seed)
    functions = []
    for i in range(rng.randint(1, 3)):
        functions.append(Function(rng, f"f{seed}_{i}", functions[-1] if functions else None))
    planted = rng.choice(functions)
    return "".join(each.source(each is planted) for each in functions) + (
        f'extern "C" __global__ void k{seed}(int* out, int more) {{ unsigned sum = 0;'
        f" int list[4] = {{1, 2, 3, 4}}; {functions[-1].call('list')} out[64] = sum; }}\n"
    )
