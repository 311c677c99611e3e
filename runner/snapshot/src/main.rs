//! `loadline-snapshot IN.wasm OUT.wasm`: saves the guest with its engine started and its prelude evaluated, so that a
//! run pays for neither. `scripts/build-wasm` calls it.

use std::{env, fs};

use futures::FutureExt;
use wasmtime::{Engine, Instance, Linker, Module, Result, Store, Val, format_err};
use wasmtime_wizer::{InstanceState, SnapshotVal, ValType, Wizer};

const START: &str = "start_engine";

fn main() -> Result<()> {
    let (input, output) = env::args().nth(1).zip(env::args().nth(2)).ok_or_else(|| format_err!("give two paths"))?;
    let wasm = fs::read(input)?;
    let mut wizer = Wizer::new();
    let (context, instrumented) = wizer.init_func(START).instrument(&wasm)?;

    let engine = Engine::default();
    let (module, mut store, mut linker) =
        (Module::new(&engine, instrumented)?, Store::new(&engine, ()), Linker::new(&engine));
    // A fixed clock makes the snapshot reproducible.
    linker.func_wrap("env", "__rquickjs_host_now_us", || 1e15_f64)?;
    linker.define_unknown_imports_as_traps(&module)?;
    let instance = linker.instantiate(&mut store, &module)?;
    instance.get_typed_func::<(), ()>(&mut store, START)?.call(&mut store, ())?;

    let snapshot = wizer.snapshot(&context, &mut Started { store, instance }).now_or_never();
    Ok(fs::write(output, snapshot.expect("nothing in it waits")?)?)
}

struct Started {
    store: Store<()>,
    instance: Instance,
}

impl InstanceState for Started {
    async fn global_get(&mut self, name: &str, _: ValType) -> SnapshotVal {
        match self.instance.get_global(&mut self.store, name).map(|global| global.get(&mut self.store)) {
            Some(Val::I32(value)) => SnapshotVal::I32(value),
            other => panic!("the guest's only globals are addresses, but {name} is {other:?}"),
        }
    }

    async fn memory_contents(&mut self, name: &str, contents: impl FnOnce(&[u8]) + Send) {
        contents(self.instance.get_memory(&mut self.store, name).expect("instrumenting exports it").data(&self.store));
    }
}
