//! The layering of `src/`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::fixtures::write;
use crate::harness::repository;

/// The modules that `code` names from `crate::` or `super::`, as paths under `src/`. `module` is the
/// code's own path there, with no extension.
fn imports(code: &str, module: &Path) -> Vec<PathBuf> {
    let code = code.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let code = String::from_iter(code.lines().filter(|line| !line.trim().starts_with("//")));
    let mut found = Vec::new();
    let starts = code.match_indices("crate::").chain(code.match_indices("super::"));
    for (start, _) in starts.filter(|(start, _)| !code[..*start].ends_with("::")) {
        let is_in_path = |c: char| c.is_alphanumeric() || "_:".contains(c);
        let rest = code[start..].trim_start_matches(is_in_path);
        let prefix = &code[start..code.len() - rest.len()];
        let group = rest.strip_prefix('{').and_then(|group| group.split('}').next());
        for member in group.unwrap_or_default().split(',') {
            let mut path = module.to_owned();
            for segment in format!("{prefix}{}", member.trim()).split("::") {
                match segment {
                    "crate" => path.clear(),
                    "super" => drop(path.pop()),
                    name => path.push(name),
                }
            }
            found.push(path);
        }
    }
    found
}

/// The folders under `src` that import themselves by way of their sibling folders.
fn folders_in_cycles(src: &Path) -> BTreeSet<PathBuf> {
    let mut edges = BTreeSet::new();
    for entry in walkdir::WalkDir::new(src) {
        let file = entry.unwrap().into_path();
        if file.extension().is_none_or(|extension| extension != "rs") {
            continue;
        }
        let path = file.strip_prefix(src).unwrap().with_extension("");
        let module = if path.ends_with("mod") { path.parent().unwrap() } else { &path };
        if module.iter().any(|name| name == "tests") {
            continue;
        }
        for imported in imports(&std::fs::read_to_string(&file).unwrap(), module) {
            let shared = module.iter().zip(&imported).take_while(|(a, b)| a == b).count();
            let siblings =
                [module, &imported].map(|path| PathBuf::from_iter(path.iter().take(shared + 1)));
            if siblings.iter().all(|path| path.iter().count() > shared && src.join(path).is_dir()) {
                edges.insert(siblings);
            }
        }
    }
    // An edge out of a folder that nothing imports, or into one that imports nothing, is in no cycle.
    loop {
        let before = edges.clone();
        edges.retain(|[from, to]| {
            before.iter().any(|edge| edge[1] == *from) && before.iter().any(|edge| edge[0] == *to)
        });
        if edges == before {
            return edges.into_iter().flatten().collect();
        }
    }
}

#[test]
fn no_folder_imports_one_that_imports_it() {
    assert_eq!(folders_in_cycles(&repository("src")), BTreeSet::new());
}

#[test]
fn cycles_are_found_at_any_depth_and_of_any_length() {
    let src = tempfile::tempdir().unwrap();
    for (file, code) in [
        ("train/fit/mod.rs", "use super::eval::Trials;"),
        ("train/eval/report.rs", "use crate::train::{\n    dataset, fit,\n};"),
        ("train/dataset/mod.rs", "// Unlike crate::train::fit.\nuse crate::a::A;"),
        ("a/mod.rs", "use crate::b::B;"),
        ("b/file.rs", "fn f() { super::super::c::g() }"),
        ("c/mod.rs", "use crate::a::A;"),
    ] {
        write(&src.path().join(file), code);
    }
    let expected = ["a", "b", "c", "train/eval", "train/fit"].map(PathBuf::from);
    assert_eq!(folders_in_cycles(src.path()), expected.into());
}
