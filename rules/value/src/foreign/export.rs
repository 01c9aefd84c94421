//! Calls one function of a module.
//!
//! Every call sees a new instance, so its outcome and its cost depend on its arguments alone. Where
//! the function provably writes nothing, an instance that is as good as new stands in for that.

use std::sync::Arc;

use wasmi::{ExternType, FuncType, Val};

use super::abi::Signature;
use super::sandbox::{BYTES_PER_TURN, FUEL_PER_TURN, Fault, Running, Sandbox};
use crate::functions::Outcome;
use crate::value::Value;

const PAGE: usize = 1 << 16;
/// The name under which linkers export a module's memory.
const MEMORY: &str = "memory";
/// What it costs to enter a module and to leave it.
const TURNS_PER_CALL: u64 = 8;

#[derive(Clone)]
pub struct Export {
    sandbox: Arc<Sandbox>,
    name: String,
    signature: Signature,
    found: FuncType,
    /// Whether some argument lies in memory.
    needs_room: bool,
    is_read_only: bool,
}

impl Export {
    /// The function that is exported as `name`, or else as that with `_` for each `-`.
    pub fn new(sandbox: &Arc<Sandbox>, name: &str, signature: Signature) -> Result<Self, Fault> {
        let module = &sandbox.module;
        let function = |name: String| Some((module.get_export(&name)?.func()?.clone(), name));
        let Some((found, name)) =
            function(name.into()).or_else(|| function(name.replace('-', "_")))
        else {
            let all = module.exports().filter(|it| it.ty().func().is_some()).map(|it| it.name());
            let help = match crate::diagnostic::nearest(name, all) {
                Some(near) => format!("did you mean `{near}`?"),
                None => "export it, or give its name there with `(export \"NAME\")`".to_owned(),
            };
            return Err((format!("the module exports no function `{name}`"), help));
        };
        signature.check(&found).map_err(|(found, wanted)| {
            (
                format!("in the module, `{name}` is {found}"),
                format!("this declaration needs {wanted}; change one of the two"),
            )
        })?;
        let needs_room = signature.parameters.iter().any(|kind| kind.is_in_memory());
        match module.get_export(MEMORY) {
            Some(ExternType::Memory(it)) if needs_room && it.maximum() == Some(it.minimum()) => {
                return Err((
                    format!("the module's memory cannot grow to take the arguments of `{name}`"),
                    "remove its maximum, or raise that".to_owned(),
                ));
            }
            Some(ExternType::Memory(_)) => {}
            _ if needs_room || signature.result.is_in_memory() => {
                return Err((
                    format!("`{name}` passes text or a multifield, but no memory is exported"),
                    format!("export the module's memory as \"{MEMORY}\""),
                ));
            }
            _ => {}
        }
        let is_read_only = sandbox.scan.read_only.contains(&name);
        Ok(Self { sandbox: Arc::clone(sandbox), name, signature, found, needs_room, is_read_only })
    }

    pub(super) fn is_same(&self, other: &Self) -> bool {
        let (a, b) = (&self.sandbox, &other.sandbox);
        (a.hash, a.limits, &self.name, &self.signature)
            == (b.hash, b.limits, &other.name, &other.signature)
    }

    pub(super) fn call(&self, args: &[Value], turns: &mut u64) -> Outcome {
        let room = if self.needs_room { self.signature.room(args) } else { 0 };
        let pages = room.div_ceil(PAGE).max(self.needs_room.into());
        let reuses = self.is_read_only && pages <= 1;
        // The cost must not tell whether an instance happened to be idle.
        *turns += TURNS_PER_CALL + room as u64 / BYTES_PER_TURN;
        *turns += if reuses { 0 } else { self.sandbox.setup_turns };

        let idle = if reuses { self.sandbox.idle(self.needs_room).pop() } else { None };
        let mut running = idle.map_or_else(|| self.instantiate(pages), Ok)?;
        let address = self.memory(&mut running).len() - pages * PAGE;
        let outcome = self.run(&mut running, args, address, turns);
        if reuses {
            self.memory(&mut running)[address..][..room].fill(0);
            self.sandbox.idle(self.needs_room).push(running);
        }
        outcome
    }

    /// A new instance with `pages` more at the end of its memory, where no data of its own can be.
    fn instantiate(&self, pages: usize) -> Outcome<Running> {
        let mut running = self.sandbox.instantiate()?;
        if let Some(memory) = running.instance.get_memory(&running.store, MEMORY) {
            memory.grow(&mut running.store, pages as u64).map_err(|_| {
                format!(
                    "its arguments do not fit in its {} MiB of memory, or the most that the module allows; see `(memory MIB)`",
                    self.sandbox.limits.memory
                )
            })?;
        }
        Ok(running)
    }

    /// Empty unless values pass through it.
    fn memory<'a>(&self, Running { store, instance }: &'a mut Running) -> &'a mut [u8] {
        let is_used = self.needs_room || self.signature.result.is_in_memory();
        let memory = if is_used { instance.get_memory(&*store, MEMORY) } else { None };
        memory.map_or(&mut [], |memory| memory.data_mut(store))
    }

    fn run(
        &self,
        running: &mut Running,
        args: &[Value],
        address: usize,
        turns: &mut u64,
    ) -> Outcome {
        let passed =
            self.signature.pass(args, self.found.params(), self.memory(running), address)?;
        let Running { store, instance } = running;
        let function = instance.get_func(&*store, &self.name).ok_or("it is not exported")?;
        let mut result = [Val::I32(0)];
        let ended = (store.set_fuel(self.sandbox.limits.fuel))
            .and_then(|()| function.call(store, &passed, &mut result));
        *turns += self.sandbox.fuel_used(running) / FUEL_PER_TURN;
        ended.map_err(|error| self.sandbox.explain(&error))?;
        let value = self.signature.result.read(&result[0], self.memory(running))?;
        *turns += value.heap_bytes() as u64 / BYTES_PER_TURN;
        Ok(value)
    }
}
