//! What `SArray` should do: windows onto shared storage.

use std::cell::RefCell;
use std::mem;
use std::rc::Rc;

/// As in `sarray_driver.cc`.
pub const ARRAYS: usize = 3;
pub const OUTSIDE_LENGTH: usize = 16;

/// Named as the driver names them.
#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Fill,
    View,
    Own,
    List,
    Share,
    Move,
    MoveConstruct,
    Segment,
    Convert,
    ConvertPrefix,
    Set,
    Resize,
    Reserve,
    Clear,
    Push,
    PushElement,
    Pop,
    Append,
    CopyArray,
    CopyPointer,
    CopyIterators,
}

#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub operation: Operation,
    pub target: usize,
    pub source: usize,
    pub a: usize,
    pub b: usize,
}

#[derive(Clone, Default)]
struct Array {
    storage: Rc<RefCell<Vec<usize>>>,
    owned: bool,
    offset: usize,
    size: usize,
    capacity: usize,
}

impl Array {
    fn owning(elements: Vec<usize>) -> Self {
        let size = elements.len();
        Self { storage: Rc::new(elements.into()), owned: true, offset: 0, size, capacity: size }
    }

    fn elements(&self) -> Vec<usize> {
        self.storage.borrow()[self.offset..][..self.size].to_vec()
    }

    fn segment(&self, begin: usize, end: usize) -> Option<Self> {
        let size = end.checked_sub(begin).filter(|_| end <= self.size)?;
        Some(Self { offset: self.offset + begin, size, capacity: size, ..self.clone() })
    }

    /// The one rule of writing: in place if it fits, else in new storage of exactly that size.
    fn assign(&mut self, elements: Vec<usize>) {
        if elements.len() > self.capacity {
            *self = Self::owning(elements);
        } else {
            self.size = elements.len();
            self.storage.borrow_mut()[self.offset..][..self.size].copy_from_slice(&elements);
        }
    }

    fn edit(&mut self, change: impl FnOnce(&mut Vec<usize>)) {
        let mut elements = self.elements();
        change(&mut elements);
        self.assign(elements);
    }

    fn reserve(&mut self, capacity: usize) {
        if capacity > self.capacity {
            let size = self.size;
            self.edit(|elements| elements.resize(capacity, 0));
            self.size = size;
        }
    }

    fn push(&mut self, value: usize) {
        if self.size == self.capacity {
            self.reserve(2 * self.size + 5);
        }
        self.edit(|elements| elements.push(value));
    }
}

pub struct Model {
    arrays: [Array; ARRAYS],
    outside: Array,
}

impl Model {
    pub fn new() -> Self {
        let outside = Array { owned: false, ..Array::owning((0..OUTSIDE_LENGTH).collect()) };
        Self { arrays: Default::default(), outside }
    }

    pub fn size(&self, array: usize) -> usize {
        self.arrays[array].size
    }

    /// Takes the step, and returns the line that the driver should print after it.
    pub fn answer(&mut self, step: Step) -> String {
        let mut line = String::from(if self.apply(step).is_some() { "" } else { "refused " });
        for array in &self.arrays {
            let owners = if array.owned { Rc::strong_count(&array.storage) } else { 0 };
            let elements: String = array.elements().iter().map(|element| format!("{element} ")).collect();
            line += &format!("capacity {} owners {owners} [{elements}] ", array.capacity);
        }
        line
    }

    /// `None` if the step should throw, and so change nothing.
    fn apply(&mut self, Step { operation, target, source, a, b }: Step) -> Option<()> {
        use Operation::*;
        let source = match operation {
            Move | MoveConstruct => mem::take(&mut self.arrays[source]),
            _ => self.arrays[source].clone(),
        };
        let target = &mut self.arrays[target];
        match operation {
            Fill => {
                *target = Array::default();
                target.assign(vec![b; a]);
            }
            View => *target = self.outside.segment(a, b)?,
            Own => *target = Array::owning(vec![0; a]),
            List => *target = Array::owning(vec![a, b]),
            Share | Move | MoveConstruct | Convert => *target = source,
            Segment => *target = source.segment(a, b)?,
            ConvertPrefix => *target = source.segment(0, a / 4).filter(|_| a.is_multiple_of(4))?,
            Set => target.edit(|elements| elements[a] = b),
            Resize => target.edit(|elements| elements.resize(a, b)),
            Reserve => target.reserve(a),
            Clear => *target = Array::default(),
            Push => target.push(b),
            PushElement => target.push(source.elements()[a]),
            Pop => target.size = target.size.saturating_sub(1),
            Append => target.edit(|elements| elements.extend(source.elements())),
            CopyArray => target.assign(source.elements()),
            CopyPointer => target.assign(source.elements()[a..b].to_vec()),
            CopyIterators => *target = Array::owning(source.elements()[a..b].to_vec()),
        }
        Some(())
    }
}
