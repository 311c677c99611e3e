//! The same command, under the name that makes it `kubectl loadline`.

fn main() -> std::process::ExitCode {
    loadline::main()
}
