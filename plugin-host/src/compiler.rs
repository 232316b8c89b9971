//! Compiling, in a process of its own: that can be held to limits and stopped, and a crash there harms no visitor.
//!
//! The child is this same program. It reads a component from its input and writes an artifact to its output.

use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, setrlimit};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use wasmtime::Engine;

use crate::engine::Dialect;
use crate::{Backtraces, Unfit, artifact};

/// The argument with which the program must call [`compile_for_parent`]. It is followed by `--lines` for those.
pub const COMPILE_COMMAND: &str = "compile-plugin";

/// A whole language runtime takes about a tenth of each.
const CPU_SECONDS: u64 = 240;
const MEMORY_BYTES: u64 = 6 << 30;
const PATIENCE: Duration = Duration::from_secs(540);
/// The child's exit code when the component is at fault.
const INVALID: u8 = 3;

pub(crate) async fn compile(component: &[u8], backtraces: Backtraces) -> Result<Vec<u8>, Unfit> {
    match component {
        [0, b'a', b's', b'm', 1, 0, 0, 0, ..] => return Err(Unfit::Module),
        [0, b'a', b's', b'm', ..] => {}
        _ => return Err(Unfit::NotWasm),
    }
    let broken = |error: std::io::Error| Unfit::Host(format!("cannot run the compiler: {error}"));
    // On Linux that link still leads to this very program after an upgrade has replaced its file.
    let program = if cfg!(target_os = "linux") { Ok(PathBuf::from("/proc/self/exe")) } else { std::env::current_exe() };
    let mut child = Command::new(program.map_err(broken)?)
        .arg(COMPILE_COMMAND)
        .args((backtraces == Backtraces::Lines).then_some("--lines"))
        .env_clear()
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0)
        .kill_on_drop(true)
        .spawn()
        .map_err(broken)?;
    let input = child.stdin.take();
    let feeding = async move { input?.write_all(component).await.ok() };
    let running = async { tokio::join!(feeding, child.wait_with_output()).1 };
    let output = tokio::time::timeout(PATIENCE, running).await.map_err(|_| Unfit::TooHard)?.map_err(broken)?;
    let said = || String::from_utf8_lossy(&output.stderr).trim().chars().take(1000).collect();
    match output.status.code() {
        Some(0) => Ok(output.stdout),
        Some(code) if code == i32::from(INVALID) => Err(Unfit::Invalid(said())),
        Some(_) => Err(Unfit::Host(format!("the compiler failed: {}", said()))),
        None => Err(Unfit::TooHard),
    }
}

pub fn compile_for_parent(backtraces: Backtraces) -> ExitCode {
    // A limit that is lower already, or that the system does not have, stays as it is.
    for (resource, limit) in [(Resource::Cpu, CPU_SECONDS), (Resource::Data, MEMORY_BYTES), (Resource::Core, 0)] {
        _ = setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) });
    }
    _ = rustix::process::nice(10);
    let work = || {
        let mut component = Vec::new();
        std::io::stdin().read_to_end(&mut component)?;
        let compile = |dialect: Dialect| {
            let code = Engine::new(&dialect.config(backtraces))?.precompile_component(&component)?;
            wasmtime::error::Ok(artifact::seal(code, dialect))
        };
        let artifact = compile(Dialect::Blocking).or_else(|_| compile(Dialect::Concurrent))?;
        let mut output = std::io::stdout().lock();
        wasmtime::error::Ok(output.write_all(&artifact).and_then(|()| output.flush())?)
    };
    work().map_or_else(
        |error| {
            _ = writeln!(std::io::stderr(), "{error:#}");
            INVALID.into()
        },
        |()| ExitCode::SUCCESS,
    )
}
