//! Refuses what YAML would let pass in silence: a key with no value, and a key given twice.
//!
//! A template that renders `path_prefix:` empty would otherwise widen its rule to every path.

use std::collections::BTreeSet;
use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};

/// Any document in which every key has one value.
pub(super) struct NoBlanks;

impl<'de> Deserialize<'de> for NoBlanks {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Self)
    }
}

macro_rules! accept {
    ($($visit:ident($scalar:ty)),*) => {$(
        fn $visit<E>(self, _: $scalar) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> Visitor<'de> for NoBlanks {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value with no `!` tag; put it in quotes")
    }

    accept!(visit_bool(bool), visit_str(&str), visit_f64(f64));
    accept!(visit_i64(i64), visit_u64(u64), visit_i128(i128), visit_u128(u128));

    fn visit_unit<E: Error>(self) -> Result<Self, E> {
        Err(E::custom("has no value; give it one, or remove it"))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self, A::Error> {
        let mut seen = BTreeSet::new();
        while let Some((key, Self)) = entries.next_entry::<String, Self>()? {
            if let Some(key) = seen.replace(key) {
                return Err(A::Error::custom(format_args!(
                    "`{}` is given twice",
                    key.escape_debug()
                )));
            }
        }
        Ok(self)
    }
}
