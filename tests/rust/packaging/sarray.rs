//! Random scripts of `SArray` operations, run under the sanitizers and compared with a model.

use std::fs::{self, File};
use std::process::Command;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::sarray_model::Operation::{self, *};
use crate::sarray_model::{ARRAYS, Model, OUTSIDE_LENGTH, Step};
use crate::tools::{run, source, strict_compiler};

/// Those that make arrays share storage are listed twice, since that is where the faults are.
#[rustfmt::skip]
const OPERATIONS: &[Operation] = &[
    Fill, View, Own, List, Share, Share, Move, MoveConstruct, Segment, Segment, Convert, ConvertPrefix, Set,
    Resize, Reserve, Clear, Push, PushElement, Pop, Append, CopyArray, CopyPointer, CopyIterators,
];

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = (prop::sample::select(OPERATIONS), 0..ARRAYS, 0..ARRAYS, 0..24_usize, 0..100_usize)
        .prop_map(|(operation, target, source, a, b)| Step { operation, target, source, a, b });
    prop::collection::vec(step, 1..80)
}

/// Brings the operands into range, or drops the step, where `SArray` does not check them.
fn within_bounds(step: Step, model: &Model) -> Option<Step> {
    let span = |length: usize| {
        let (a, b) = (step.a % (length + 1), step.b % (length + 1));
        (a.min(b), a.max(b))
    };
    let source_size = model.size(step.source);
    let (a, b) = match step.operation {
        View => span(OUTSIDE_LENGTH),
        CopyPointer | CopyIterators => span(source_size),
        // One in ten is left wild, to be refused.
        Segment if step.b < 90 => span(source_size),
        Set => (step.a.checked_rem(model.size(step.target))?, step.b),
        PushElement => (step.a.checked_rem(source_size)?, step.b),
        _ => (step.a, step.b),
    };
    Some(Step { a, b, ..step })
}

#[test]
fn sarray_agrees_with_a_model_of_shared_storage() {
    let folder = tempfile::tempdir().unwrap();
    let (driver, script) = (folder.path().join("driver"), folder.path().join("script"));
    // -no-pie: the sanitizers of GCC before 14 crash at random under the address randomisation of new kernels.
    run(strict_compiler()
        .args(["-std=c++11", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-no-pie"])
        .arg(source("sarray_driver.cc"))
        .arg("-o")
        .arg(&driver));

    let config =
        Config { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(config).run(&steps(), |steps| {
        let mut model = Model::new();
        let (mut lines, mut expected) = (String::new(), Vec::new());
        for step in steps {
            let Some(step) = within_bounds(step, &model) else { continue };
            lines += &format!("{:?} {} {} {} {}\n", step.operation, step.target, step.source, step.a, step.b);
            expected.push(model.answer(step));
        }
        fs::write(&script, &lines).unwrap();
        let printed = run(Command::new(&driver).stdin(File::open(&script).unwrap()));
        prop_assert_eq!(printed.lines().collect::<Vec<_>>(), expected, "after\n{}", lines);
        Ok(())
    });
    if let Err(failure) = outcome {
        panic!("{failure}");
    }
}
