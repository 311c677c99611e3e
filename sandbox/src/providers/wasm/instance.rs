//! One instance of the guest. Its imports are a stream and two clocks: no files, no network, no WASI.

use std::{
    io::{self, Read, Write},
    os::unix::net::UnixStream,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use loadline_wire::{BytesMut, Ending, Frame, Outward};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use wasmtime::{
    Caller, InstancePre, Linker, Module, ResourceLimiter, Result, Store, Trap, UpdateDeadline, bail, format_err,
};

use crate::providers::MemoryMib;

/// Enough that QuickJS meets its own stack limit first, and throws an error that a script can read.
pub const WASM_STACK: usize = 32 << 20;
pub const THREAD_STACK: usize = WASM_STACK + (1 << 20);

/// As for SIGABRT.
const TRAP_EXIT_CODE: u8 = 134;

pub struct Host {
    stream: UnixStream,
    began: Instant,
    memory_limit: usize,
    out_of_memory: bool,
}

pub fn link(module: &Module) -> Result<InstancePre<Host>> {
    let mut linker = Linker::new(module.engine());
    let wall_clock = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64() * 1e6;
    linker.func_wrap("env", "__rquickjs_host_now_us", wall_clock)?;
    linker.func_wrap("loadline", "now_micros", |caller: Caller<Host>| {
        u64::try_from(caller.data().began.elapsed().as_micros()).unwrap_or(0)
    })?;
    linker.func_wrap("loadline", "halt", || -> Result<()> { bail!("halted") })?;
    linker.func_wrap("loadline", "send", |mut caller: Caller<Host>, start: u32, len: u32| -> Result<()> {
        let (bytes, mut stream) = borrow(&mut caller, start, len)?;
        Ok(stream.write_all(bytes)?)
    })?;
    linker.func_wrap(
        "loadline",
        "receive",
        |mut caller: Caller<Host>, start: u32, len: u32, patience: i64| -> Result<u32> {
            let (buffer, mut stream) = borrow(&mut caller, start, len)?;
            if let Ok(micros) = patience.try_into()
                && poll(
                    &mut [PollFd::new(stream, PollFlags::IN)],
                    Some(&Timespec::try_from(Duration::from_micros(micros))?),
                ) != Ok(1)
            {
                return Ok(0);
            }
            match stream.read(buffer)? {
                0 => bail!("the stream ended"),
                count => Ok(count.try_into()?),
            }
        },
    )?;
    // The TypeScript compiler links a browser's clock that it never reads.
    linker.define_unknown_imports_as_traps(module)?;
    linker.instantiate_pre(module)
}

fn borrow<'a>(caller: &'a mut Caller<Host>, start: u32, len: u32) -> Result<(&'a mut [u8], &'a UnixStream)> {
    let memory =
        caller.get_export("memory").and_then(|export| export.into_memory()).ok_or_else(|| format_err!("no memory"))?;
    let (memory, host) = memory.data_and_store_mut(caller);
    let bytes = memory
        .get_mut(start as usize..)
        .and_then(|rest| rest.get_mut(..len as usize))
        .ok_or(Trap::MemoryOutOfBounds)?;
    Ok((bytes, &host.stream))
}

pub fn spawn(guest: InstancePre<Host>, stream: UnixStream, memory: MemoryMib, stop: Arc<AtomicBool>) -> io::Result<()> {
    let memory_limit = memory.guest_bytes().try_into().unwrap_or(usize::MAX);
    let host = Host { stream, began: Instant::now(), memory_limit, out_of_memory: false };
    super::threads::spawn(move || run(&guest, host, stop))
}

fn run(guest: &InstancePre<Host>, host: Host, stop: Arc<AtomicBool>) {
    let mut store = Store::new(guest.module().engine(), host);
    store.limiter(|host| host);
    store.set_epoch_deadline(1);
    store.epoch_deadline_callback(move |_| {
        Ok(if stop.load(Ordering::SeqCst) { UpdateDeadline::Interrupt } else { UpdateDeadline::Continue(1) })
    });
    let served = guest
        .instantiate(&mut store)
        .and_then(|instance| instance.get_typed_func::<(), ()>(&mut store, "serve")?.call(&mut store, ()));

    // A guest that halted has reported its own ending.
    let ending = match served {
        Err(_) if store.data().out_of_memory => Ending::OutOfMemory,
        Err(error) if error.is::<Trap>() => Ending::Code(TRAP_EXIT_CODE),
        _ => return,
    };
    let mut bytes = BytesMut::new();
    if [Outward::StateLost, Outward::Exit(ending)].into_iter().all(|head| Frame::from(head).encode(&mut bytes).is_ok())
    {
        let _ = store.data_mut().stream.write_all(&bytes);
    }
}

impl ResourceLimiter for Host {
    /// An error rather than a refusal, which a script could catch.
    fn memory_growing(&mut self, _: usize, desired: usize, _: Option<usize>) -> Result<bool> {
        self.out_of_memory |= desired > self.memory_limit;
        if self.out_of_memory { bail!("out of memory") } else { Ok(true) }
    }

    fn table_growing(&mut self, _: usize, desired: usize, maximum: Option<usize>) -> Result<bool> {
        Ok(maximum.is_some_and(|maximum| desired <= maximum))
    }
}
