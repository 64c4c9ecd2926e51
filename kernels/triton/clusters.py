"""The programs of a cluster hand each other four floats, through their shared memory.

Triton has no operation for this, so it is written in PTX. Each program has a mailbox with two
sides, which successive exchanges use alternately. A side has a slot for every sender, and a barrier
that counts the bytes as they arrive.
"""

import triton
import triton.language as tl

BARRIER_BYTES = tl.constexpr(8)
SLOT_BYTES = tl.constexpr(16)
SIDE_BYTES = tl.constexpr(256)  # a slot for each program of the widest cluster

_OPEN = tl.constexpr("""{
    .shared .align 16 .b8 mailbox[528];
    .reg .u32 thread;
    .reg .pred first;
    mov.u32 $0, mailbox;
    mov.u32 thread, %tid.x;
    setp.eq.u32 first, thread, 0;
    @first mbarrier.init.shared::cta.b64 [mailbox], 1;
    @first mbarrier.init.shared::cta.b64 [mailbox + 8], 1;
    fence.mbarrier_init.release.cluster;
    barrier.cluster.arrive.relaxed;
    barrier.cluster.wait;
}""")

# Thread i writes to program i. A cluster's own barrier would also wait for every earlier store.
_SEND_AND_WAIT = tl.constexpr("""{
    .reg .u32 thread, slot, barrier, bytes;
    .reg .pred first, sends, arrived;
    mov.u32 thread, %tid.x;
    setp.eq.u32 first, thread, 0;
    setp.lt.u32 sends, thread, $4;
    mul.lo.u32 bytes, $4, 16;
    @first mbarrier.arrive.expect_tx.shared::cta.b64 _, [$1], bytes;
    @sends mapa.shared::cluster.u32 barrier, $1, thread;
    @sends mapa.shared::cluster.u32 slot, $2, thread;
    @sends st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32
        [slot], {$5, $6, $7, $8}, [barrier];
waiting:
    mbarrier.try_wait.parity.shared::cta.b64 arrived, [$1], $3;
    @!arrived bra waiting;
    mov.u32 $0, 0;
}""")


@triton.jit
def open_mailbox():
    """Set up this program's mailbox, wait until the whole cluster has, and return its address."""
    return tl.inline_asm_elementwise(_OPEN, "=r", [], tl.int32, is_pure=False, pack=1)


@triton.jit
def exchange(mailbox, values, turn, programs: tl.constexpr):
    """All-gather up to four scalars: for each, return a vector of every program's value.

    `turn` counts the earlier exchanges. A side is safe to reuse two exchanges later, provided that
    the program's threads synchronize in between.
    """
    side = turn % 2
    barrier = mailbox + side * BARRIER_BYTES
    slots = mailbox + 2 * BARRIER_BYTES + side * SIDE_BYTES
    own = slots + tl.program_id(0) % programs * SLOT_BYTES
    four = values + values + values + values
    operands = [barrier, own, turn // 2 % 2, programs, four[0], four[1], four[2], four[3]]
    tl.inline_asm_elementwise(
        _SEND_AND_WAIT, "=r,r,r,r,r,f,f,f,f", operands, tl.int32, is_pure=False, pack=1
    )
    received = ()
    for i in tl.static_range(len(values)):
        places = slots + tl.arange(0, programs) * SLOT_BYTES + 4 * i
        received += (
            tl.inline_asm_elementwise(
                "ld.volatile.shared.f32 $0, [$1];", "=f,r", [places], tl.float32, False, 1
            ),
        )
    return received
