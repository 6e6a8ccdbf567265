//! Envoy's shared data.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use hotcache::store::{Cas, SharedMemory, Table};

/// What Envoy spends on a key, whatever its value.
const KEY_COST: usize = 104;

/// A way for the memory to betray the store, to show that the simulator notices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Defect {
    LosesWritesTo(Table),
    IgnoresCas,
}

/// Clones share their contents.
#[derive(Clone, Default)]
pub struct Memory {
    contents: Rc<RefCell<Contents>>,
    interruption: Option<Rc<dyn Fn()>>,
}

#[derive(Default)]
struct Contents {
    values: BTreeMap<u128, (Vec<u8>, Cas)>,
    /// One counter versions all keys.
    last_cas: u32,
    bytes: usize,
    conflicts: u64,
    reads: u64,
    defect: Option<Defect>,
}

fn number(key: &[u8]) -> u128 {
    u128::from_be_bytes(key.try_into().expect("a key has sixteen bytes"))
}

fn is_in(table: Table, key: &[u8]) -> bool {
    key[3] == table as u8
}

impl Memory {
    pub fn with_defect(defect: Option<Defect>) -> Self {
        let contents = Contents { defect, ..Contents::default() };
        Self { contents: Rc::new(contents.into()), interruption: None }
    }

    /// A handle that calls `interruption` before each operation, where other threads could run.
    pub fn interrupted_by(&self, interruption: impl Fn() + 'static) -> Self {
        Self { contents: self.contents.clone(), interruption: Some(Rc::new(interruption)) }
    }

    /// What all this costs the process.
    pub fn bytes(&self) -> usize {
        let contents = self.contents.borrow();
        contents.bytes + KEY_COST * contents.values.len()
    }

    /// How many writes lost a race.
    pub fn conflicts(&self) -> u64 {
        self.contents.borrow().conflicts
    }

    pub fn reads(&self) -> u64 {
        self.contents.borrow().reads
    }

    /// Each key that holds something, and its value.
    pub fn records(&self) -> Vec<([u8; 16], Vec<u8>)> {
        let contents = self.contents.borrow();
        let filled = contents.values.iter().filter(|(_, (value, _))| !value.is_empty());
        filled.map(|(key, (value, _))| (key.to_be_bytes(), value.clone())).collect()
    }

    pub fn records_in(&self, table: Table) -> Vec<([u8; 16], Vec<u8>)> {
        self.records().into_iter().filter(|(key, _)| is_in(table, key)).collect()
    }

    fn yield_to_others(&self) {
        self.interruption.iter().for_each(|interruption| interruption());
    }
}

impl SharedMemory for Memory {
    fn get(&self, key: &[u8]) -> (Vec<u8>, Cas) {
        self.yield_to_others();
        self.contents.borrow_mut().reads += 1;
        let found = self.contents.borrow().values.get(&number(key)).cloned();
        found.unwrap_or((Vec::new(), Cas::ABSENT))
    }

    fn set(&self, key: &[u8], value: &[u8], cas: Cas) -> bool {
        self.yield_to_others();
        let contents = &mut *self.contents.borrow_mut();
        let is_conflict = |(_, current): &(_, Cas)| cas != Cas::ANY && cas != *current;
        match contents.defect {
            Some(Defect::LosesWritesTo(table)) if is_in(table, key) => return true,
            Some(Defect::IgnoresCas) => {}
            _ if contents.values.get(&number(key)).is_some_and(is_conflict) => {
                contents.conflicts += 1;
                return false;
            }
            _ => {}
        }
        contents.last_cas += 1;
        let old = contents.values.insert(number(key), (value.into(), Cas(contents.last_cas)));
        contents.bytes += value.len();
        contents.bytes -= old.map_or(0, |(old, _)| old.len());
        true
    }
}
