//! The JavaScript guest. It is linked into the runner for the walled tiers, and compiled to WebAssembly for `process`.
//!
//! Rust holds the event loop and the frames. What a script sees (`console`, `host`, timers) is in `js/`.

mod natives;
mod port;
#[cfg(target_arch = "wasm32")]
mod wasm;

use std::{convert::Infallible, rc::Rc};

use loadline_wire::{Ending, Frame, Inward, Stream};
use natives::State;
pub use port::Outside;
use rquickjs::{
    Context, Ctx, Error, Exception, Function, Module, Object, Persistent, Promise, Runtime, Value,
    context::EvalOptions,
    convert::List,
    function::IntoArgs,
    loader::{ImportAttributes, Loader, Resolver},
    module::Declared,
};

const SCRIPT_NAME: &str = "script.js";

/// Evaluated in order, each to a function that is given the natives and what the earlier ones added.
const PRELUDE: [&str; 4] = [
    include_str!("../js/console.js"),
    include_str!("../js/host.js"),
    include_str!("../js/globals.js"),
    include_str!("../js/lifecycle.js"),
];

/// Past this much stack QuickJS throws a `RangeError`. The thread that calls [`Guest::serve`] needs more.
pub const STACK_BYTES: usize = if cfg!(target_arch = "wasm32") { 2 << 20 } else { 6 << 20 };

pub struct Guest {
    hooks: Persistent<Object<'static>>,
    context: Context,
    state: Rc<State>,
}

impl Guest {
    /// Starts the engine, without touching `outside`.
    pub fn new(outside: Box<dyn Outside>) -> rquickjs::Result<Self> {
        let runtime = Runtime::new()?;
        runtime.set_max_stack_size(STACK_BYTES);
        runtime.set_loader(NoModules, NoModules);
        let context = Context::full(&runtime)?;
        let state = Rc::new(State::new(outside));
        let hooks = context.with(|ctx| {
            let hooks = natives::install(&ctx, &state)?;
            for source in PRELUDE {
                let part: Function = ctx.eval_with_options(source, eval_options("loadline:prelude", false))?;
                part.call::<_, ()>((hooks.clone(),))?;
            }
            Ok::<_, Error>(Persistent::save(&ctx, hooks))
        })?;
        let tracked = hooks.clone();
        runtime.set_host_promise_rejection_tracker(Some(Box::new(move |ctx, promise, reason, handled| {
            // It fails only when the stack is full, and then the script has a RangeError of its own.
            let _ =
                tracked.clone().restore(&ctx).and_then(|hooks| call(&hooks, "rejected", (promise, reason, handled)));
        })));
        Ok(Self { hooks, context, state })
    }

    /// Waits for code, runs it until it has nothing left to wait for, and reports how it ended.
    pub fn serve(&self) -> ! {
        let Some(Frame { head: Inward::Start(start), body: code }) = self.state.port.receive(None) else {
            self.state.port.exit(Ending::Code(1))
        };
        self.state.begin(start.seed);
        self.context.with(|ctx| {
            if let Ok(hooks) = self.hooks.clone().restore(&ctx) {
                let Err(error) = self.run(&ctx, &hooks, &code);
                if error.is_exception() {
                    let _ = call(&hooks, "crash", (ctx.catch(),));
                }
            }
        });
        self.state.port.print(Stream::Stderr, b"Uncaught error, which cannot be printed\n");
        self.state.port.exit(Ending::Code(1))
    }

    /// The event loop. The prelude ends it, through `exit`; it returns only with an uncaught error.
    fn run<'js>(&self, ctx: &Ctx<'js>, hooks: &Object<'js>, code: &[u8]) -> rquickjs::Result<Infallible> {
        call(hooks, "watch", (evaluate(ctx, code)?,))?;
        loop {
            if let Err(failed) = ctx.drain_jobs() {
                return Err(ctx.throw(failed.into_value(ctx)?));
            }
            call(hooks, "endTurn", ())?;
            // Replies are read even when a timer is due, so that a busy interval cannot starve them.
            match self.state.port.receive(self.state.until_next_timer()) {
                Some(Frame { head: Inward::Reply(reply), body }) => {
                    let headers: Vec<_> = reply.headers.into_iter().map(List).collect();
                    call(hooks, "settle", (reply.id, reply.status, headers, String::from_utf8_lossy(&body).as_ref()))?;
                }
                Some(_) => {}
                None => self.state.take_due_timer().map_or(Ok(()), |id| call(hooks, "fire", (id,)))?,
            }
        }
    }
}

fn call<'js>(hooks: &Object<'js>, name: &str, arguments: impl IntoArgs<'js>) -> rquickjs::Result<()> {
    hooks.get::<_, Function>(name)?.call(arguments)
}

fn eval_options(filename: &str, top_level_await: bool) -> EvalOptions {
    let mut options = EvalOptions::default();
    options.filename = Some(filename.to_owned());
    options.strict = !top_level_await;
    options.promise = top_level_await;
    options
}

/// Code is a sloppy script, unless only a module can parse it. A script that fails here has not begun to run.
fn evaluate<'js>(ctx: &Ctx<'js>, code: &[u8]) -> rquickjs::Result<Promise<'js>> {
    let text = String::from_utf8_lossy(code);
    let text = text.strip_prefix('\u{feff}').unwrap_or(&text);
    let mut words = text.lines().filter_map(|line| line.trim_start().split([' ', '{', '*', '"', '\'']).next());
    match ctx.eval_with_options(text, eval_options(SCRIPT_NAME, true)) {
        Err(Error::Exception) if words.any(|word| matches!(word, "import" | "export")) => {
            let _: Value = ctx.catch();
            Module::evaluate(ctx.clone(), SCRIPT_NAME, text)
        }
        evaluated => evaluated,
    }
}

struct NoModules;

impl Resolver for NoModules {
    fn resolve<'js>(
        &mut self,
        _: &Ctx<'js>,
        _: &str,
        name: &str,
        _: Option<ImportAttributes<'js>>,
    ) -> rquickjs::Result<String> {
        Ok(format!("module:{name}"))
    }
}

impl Loader for NoModules {
    fn load<'js>(
        &mut self,
        ctx: &Ctx<'js>,
        name: &str,
        _: Option<ImportAttributes<'js>>,
    ) -> rquickjs::Result<Module<'js, Declared>> {
        Err(Exception::throw_message(ctx, &natives::no_modules(name.trim_start_matches("module:"))))
    }
}
