//! Validates a module, and finds the exports whose calls cannot leave a trace in their instance.

use std::collections::HashSet;

use wasmparser::{
    ExternalKind, FunctionBody, Operator, Parser, Payload, Result, Validator, WasmFeatures,
};

/// Fixed here, so that no build of the interpreter accepts an instruction that [`may_write`] has
/// not been told of.
const FEATURES: WasmFeatures = WasmFeatures::WASM2
    .difference(WasmFeatures::SIMD)
    .union(WasmFeatures::TAIL_CALL)
    .union(WasmFeatures::EXTENDED_CONST);

#[derive(Default)]
pub(super) struct Scan {
    /// The exported functions that change no memory, global or table, nor call one that might.
    pub read_only: HashSet<String>,
    /// How many things an instance is made of, besides its memory.
    pub parts: u64,
    /// The bytes of memory that an instance starts with.
    pub memory: u64,
}

/// Whether the instruction at the start of `code` changes its instance, or calls who knows what.
fn may_write(code: &[u8]) -> bool {
    match code {
        // `call_indirect`, `return_call_indirect`, `global.set`, `table.set`, stores, `memory.grow`
        [0x11 | 0x13 | 0x24 | 0x26 | 0x36..=0x3e | 0x40, ..] => true,
        // Of the prefixed instructions, only the saturating conversions are harmless.
        [0xfc, 0..8, ..] => false,
        [0xfb..=0xff, ..] => true,
        _ => false,
    }
}

/// Whether `body` may write by itself. Adds the functions that it calls to `callees`.
fn read_body(binary: &[u8], body: &FunctionBody, callees: &mut Vec<u32>) -> Result<bool> {
    let mut writes = false;
    for read in body.get_operators_reader()?.into_iter_with_offsets() {
        let (operator, offset) = read?;
        writes |= may_write(&binary[offset..]);
        if let Operator::Call { function_index } | Operator::ReturnCall { function_index } =
            operator
        {
            callees.push(function_index);
        }
    }
    Ok(writes)
}

/// The result means something only if the module has no imports, which would shift the numbers.
pub(super) fn scan(binary: &[u8]) -> Result<Scan> {
    Validator::new_with_features(FEATURES).validate_all(binary)?;
    let (mut scan, mut exports) = (Scan::default(), Vec::new());
    let (mut functions, mut calls, mut pending) = (0, Vec::new(), Vec::new());
    for payload in Parser::new(0).parse_all(binary) {
        match payload? {
            Payload::CodeSectionEntry(body) => {
                let mut callees = Vec::new();
                pending.extend(read_body(binary, &body, &mut callees)?.then_some(functions));
                calls.extend(callees.into_iter().map(|callee| (callee, functions)));
                functions += 1;
            }
            Payload::ExportSection(all) => exports = all.into_iter().collect::<Result<_>>()?,
            Payload::MemorySection(all) => {
                all.into_iter().try_for_each(|it| it.map(|it| scan.memory += it.initial << 16))?
            }
            Payload::TableSection(all) => {
                all.into_iter().try_for_each(|it| it.map(|it| scan.parts += it.ty.initial))?
            }
            Payload::GlobalSection(all) => scan.parts += all.range().len() as u64 / 4,
            Payload::ElementSection(all) => scan.parts += all.range().len() as u64,
            Payload::DataSection(all) => {
                scan.parts += u64::from(all.count()) + all.range().len() as u64 / 256
            }
            _ => {}
        }
    }
    scan.parts += u64::from(functions) + exports.len() as u64;

    calls.sort_unstable();
    let mut writers = HashSet::new();
    while let Some(writer) = pending.pop() {
        if writers.insert(writer) {
            let from = &calls[calls.partition_point(|call| call.0 < writer)..];
            pending.extend(from.iter().take_while(|call| call.0 == writer).map(|call| call.1));
        }
    }
    exports.retain(|it| it.kind == ExternalKind::Func && !writers.contains(&it.index));
    scan.read_only = exports.iter().map(|it| it.name.to_owned()).collect();
    Ok(scan)
}
