//! The checks that span more than one value.

use std::collections::BTreeSet;

use super::{Audience, Config, ConfigError, Glob, Replicas, Rule, Source, Tier};

const MIN_MEMORY: u64 = 1 << 20;
const MAX_MEMORY: u64 = 64 << 30;
/// A body is copied through the VM, whose memory stops at 1 GiB.
const MAX_OBJECT_SIZE: u64 = 64 << 20;
const MAX_RULES: usize = 10_000;
/// Each such rule has a row in the record that every hit reads.
const MAX_RULES_WITH_MEMORY: usize = 64;

type Checked = Result<(), ConfigError>;

fn require(holds: bool, path: &str, problem: &str) -> Checked {
    if holds { Ok(()) } else { Err(ConfigError::new(path, problem)) }
}

fn within(section: impl std::fmt::Display, checked: Checked) -> Checked {
    checked.map_err(|error| {
        let path = format!("{section}.{}", error.path).trim_end_matches('.').into();
        ConfigError { path, ..error }
    })
}

pub(super) fn config(config: &Config) -> Checked {
    let memory = config.memory.0;
    require((MIN_MEMORY..=MAX_MEMORY).contains(&memory), "memory", "must be from 1MiB to 64GiB")?;
    let is_sane = (1..=MAX_OBJECT_SIZE).contains(&config.max_object_size.0);
    require(is_sane, "max_object_size", "must be from 1B to 64MiB")?;
    let is_sane = (10..=600_000).contains(&config.fetch_timeout.0.as_millis());
    require(is_sane, "fetch_timeout", "must be from 10ms to 10m")?;
    require(config.max_refreshes > 0, "max_refreshes", "must be at least 1")?;
    require(config.rules.len() <= MAX_RULES, "rules", "at most 10,000 rules")?;
    if let Some(admin) = &config.admin {
        let has_both = admin.token.is_some() && admin.token_env.is_some();
        require(!has_both, "admin.token_env", "give `token` or `token_env`, not both")?;
        require(!admin.path.ends_with('/'), "admin.path", "must not end with `/`")?;
    }
    for (name, settings) in &config.tiers {
        within(format_args!("tiers.{name}"), tier(settings))?;
    }

    let mut names = BTreeSet::new();
    let (mut reserved, mut reservations) = (0_u64, 0);
    for (index, settings) in config.rules.iter().enumerate() {
        let at = |checked| within(format_args!("rules[{index}]"), checked);
        at(rule(settings, config))?;
        at(require(names.insert(&settings.name), "name", "another rule has this name"))?;
        if let Some(own) = settings.memory {
            reserved = reserved.saturating_add(own.0);
            reservations += 1;
            at(require(own.0 >= 64 << 10, "memory", "must be at least 64KiB"))?;
            let problem = "the rules' `memory` adds up to more than the top-level `memory`";
            at(require(reserved <= memory, "memory", problem))?;
            let problem = "at most 64 rules can have their own `memory`";
            at(require(reservations <= MAX_RULES_WITH_MEMORY, "memory", problem))?;
        }
    }
    Ok(())
}

fn tier(tier: &Tier) -> Checked {
    require(!tier.clusters.is_empty(), "clusters", "name at least one cluster")?;
    require(tier.clusters.len() <= 8, "clusters", "name at most 8 clusters")?;
    require(
        (1..=30_000).contains(&tier.timeout().as_millis()),
        "timeout",
        "must be from 1ms to 30s",
    )?;
    require(tier.max_disconnect().as_secs() >= 1, "max_disconnect", "must be at least 1s")?;
    let has_one = tier.token.is_some() != tier.token_env.is_some();
    require(has_one, "token", "give either `token` or `token_env`")
}

fn rule(rule: &Rule, config: &Config) -> Checked {
    let matcher = &rule.matcher;
    let paths =
        [matcher.path.is_some(), matcher.path_prefix.is_some(), matcher.path_regex.is_some()];
    require(count(paths) <= 1, "match", "give one of `path`, `path_prefix` and `path_regex`")?;
    audience(rule)?;
    for (index, part) in rule.identity.iter().enumerate() {
        within(format_args!("identity[{index}]"), source(part))?;
    }
    if let Some(settings) = &rule.replicas {
        within("replicas", replicas(settings))?;
    }
    documents(rule)?;
    match &rule.tier {
        Some(name) => {
            require(config.tiers.contains_key(name), "tier", "no such entry under `tiers`")?;
            let problem = "entries under `audience: user` never leave the process";
            require(rule.audience() != Audience::User, "tier", problem)
        }
        None => require(rule.local_ttl.is_none(), "local_ttl", "applies only with `tier`"),
    }
}

/// An auth filter may have stripped the credential, so sharing more than the origin allows takes
/// the operator's word on who the callers are.
fn audience(rule: &Rule) -> Checked {
    let grants = [
        ("default_ttl", rule.default_ttl.is_some()),
        ("override_ttl", rule.override_ttl.is_some()),
        ("negative_ttl", rule.negative_ttl.is_some()),
        ("heuristic_ttl", rule.heuristic_ttl.is_some()),
        ("projection", rule.projection.is_some()),
    ];
    if let Some((key, _)) = grants.iter().find(|(_, is_set)| *is_set) {
        let problem =
            format!("`{key}` needs it: say who may share responses (anonymous, everyone or user)");
        require(rule.audience.is_some(), "audience", &problem)?;
    }
    let is_open = rule.audience() == Audience::Everyone;
    require(rule.batch.is_none() || is_open, "audience", "`batch` needs `audience: everyone`")?;
    if rule.audience() == Audience::User {
        require(!rule.identity.is_empty(), "identity", "`audience: user` needs it")
    } else {
        require(rule.identity.is_empty(), "identity", "applies only with `audience: user`")
    }
}

fn documents(rule: &Rule) -> Checked {
    let is_usable = |name: &str| {
        let is_allowed = |c: char| c.is_ascii_graphic() && !"&=#?".contains(c);
        let is_taken = Glob::any_matches(&rule.key.ignore_query, name.as_bytes())
            || rule.is_credential_query(name.as_bytes());
        !name.is_empty() && name.chars().all(is_allowed) && !is_taken
    };
    let problem = "must be the name of a query parameter that this rule has no other use for";
    let fields = rule.projection.as_ref().map(|projection| &projection.query);
    require(fields.is_none_or(|name| is_usable(name)), "projection.query", problem)?;
    let Some(batch) = &rule.batch else { return Ok(()) };
    require(is_usable(&batch.query) && fields != Some(&batch.query), "batch.query", problem)?;
    require((1..=256).contains(&batch.concurrency), "batch.concurrency", "must be from 1 to 256")?;
    let (matcher, problem) = (&rule.matcher, "the rule's `match` must cover it");
    require(matcher.covers_path(batch.path.as_bytes()), "batch.path", problem)?;
    // A regular expression may well cover the real ids and no made-up one.
    let is_covered = matcher.path_regex.is_some() || matcher.covers_path(&batch.item.0.fill(b"1"));
    require(is_covered, "batch.item", problem)
}

fn source(source: &Source) -> Checked {
    let Source { header, cookie, query, jwt_claim } = source;
    let given = count([header.is_some(), cookie.is_some(), query.is_some(), jwt_claim.is_some()]);
    require(given == 1, "", "give one of `header`, `cookie`, `query` and `jwt_claim`")
}

fn replicas(replicas: &Replicas) -> Checked {
    require((1..=1024).contains(&replicas.count), "count", "must be from 1 to 1024")?;
    if let Some(user_id) = &replicas.user_id {
        within("user_id", source(user_id))?;
    }
    let Some(template) = &replicas.rewrite else { return Ok(()) };
    // Staying inside the last segment keeps the request under every prefix that was judged.
    let is_suffix = template.strip_prefix("{path}").is_some_and(|suffix| {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || ":_-~.@".contains(c);
        suffix.split_once("{n}").is_some_and(|(a, b)| a.chars().chain(b.chars()).all(is_allowed))
    });
    let problem = "must be `{path}`, then a suffix of `{n}`, letters, digits and `:_-~.@`";
    require(is_suffix, "rewrite", problem)
}

fn count<const N: usize>(flags: [bool; N]) -> usize {
    flags.into_iter().filter(|&is_set| is_set).count()
}
