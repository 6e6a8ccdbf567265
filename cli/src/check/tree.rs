//! Reads Envoy's and Kubernetes's documents without their schemas. What is absent reads as null.

use yaml_serde::Value;

pub trait Tree {
    /// The value at a dotted path. Protobuf's JSON allows `snake_case` names in `camelCase` too.
    fn at(&self, path: &str) -> &Value;
    /// Empty unless it is a string.
    fn text(&self) -> &str;
    /// The items of a list, or the values of a map.
    fn items(&self) -> impl Iterator<Item = &Value>;
    /// The outermost values, at any depth, that are `wanted`.
    fn search(&self, wanted: &impl Fn(&Value) -> bool) -> Vec<&Value>;

    fn has(&self, path: &str) -> bool {
        !self.at(path).is_null()
    }
}

impl Tree for Value {
    fn at(&self, path: &str) -> &Value {
        path.split('.')
            .fold(self, |value, name| value.get(name).unwrap_or_else(|| &value[camel_case(name)]))
    }

    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> impl Iterator<Item = &Value> {
        self.as_sequence()
            .into_iter()
            .flatten()
            .chain(self.as_mapping().into_iter().flat_map(|map| map.values()))
    }

    fn search(&self, wanted: &impl Fn(&Value) -> bool) -> Vec<&Value> {
        if wanted(self) {
            vec![self]
        } else {
            self.items().flat_map(|item| item.search(wanted)).collect()
        }
    }
}

fn camel_case(name: &str) -> String {
    let mut words = name.split('_');
    let first = words.next().unwrap_or_default().to_owned();
    words.fold(first, |name, word| name + &word[..1].to_uppercase() + &word[1..])
}
