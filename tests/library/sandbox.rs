//! Scripts that try to exhaust CPU time, memory or stack.

use crate::faults::cross_milestone;

const LARGE_STRING_SETUP: &str = "let s = \"\"; s.pad(60_000, 'a');";

#[test]
fn resource_exhaustion_is_a_fault_and_reminder_is_delivered() {
    let bodies = [
        "loop {}".to_string(),
        "loop { try { loop {} } catch {} }".into(),
        "let s = \"x\"; loop { s += s }".into(),
        "let a = [1]; loop { a += a }".into(),
        "let a = []; loop { a = [a] }".into(),
        "let a = []; loop { a = [take(a)] }".into(),
        "let m = #{}; loop { m = #{ m: take(m) } }".into(),
        "let f = || 1; loop { let g = take(f); f = || g }".into(),
        "let f = || 1; for i in 0..30 { f = f.curry(f) }".into(),
        "let f = || 1; for i in 0..30 { f = curry(f, f) }".into(),
        "let a = []; a.pad(9_000, 0); let b = a; a.map(|x| b)".into(),
        "let a = []; a.pad(9_000, 0); a.sort(|x, y| loop {}); loop {}".into(),
        "let a = []; a.pad(1_000_000_000, 0)".into(),
        "blob(1_000_000_000)".into(),
        format!("{LARGE_STRING_SETUP} let t = s; s.replace(\"a\", t)"),
        format!("{LARGE_STRING_SETUP} let t = s; s.replace('a', t)"),
        format!("{LARGE_STRING_SETUP} let t = s; s.replace(\"\", t)"),
        format!("{LARGE_STRING_SETUP} let a = []; a.pad(9_000, 0); join(a, s)"),
        format!("{LARGE_STRING_SETUP} let m = #{{}}; for i in 0..9_000 {{ m[s + i] = 0 }} `${{m}}`"),
        format!("{LARGE_STRING_SETUP} let m = #{{}}; m[s] = 0; let a = []; a.pad(4_000, m); a.to_string()"),
        "let f = || 1; for i in 0..60 { let a = f; let b = f; f = || [a, b] } #{ f }.to_json()".into(),
        "let f = || 1; for i in 0..60 { let a = f; let b = f; f = || [a, b] } throw [f]".into(),
        "let f = || 1; for i in 0..60 { let a = f; let b = f; f = || [a, b] } throw `${[f]}${f.to_debug()}`".into(),
        "let f = || 1; for i in 0..60 { let a = f; let b = f; f = || [a, b] } switch f { 1 => 1, _ => throw 1 }".into(),
        "let a = []; let f = || a; a.push(f); switch a { 1 => 1, _ => throw a }".into(),
        "let f = || 1; for i in 0..17_000 { let g = take(f); f = || g } throw [f]".into(),
        "let a = []; a.pad(9_000, reading); a.to_string()".into(),
    ];
    for body in bodies {
        let (notices, faults) = cross_milestone(&format!("\nfn on_reading(reading) {{ {body} }}"));
        assert!(notices[0].ends_with("| REMINDER: save"), "{body}");
        assert!(faults.len() == 1 && faults[0].starts_with("team.rhai:2: "), "{body}: {faults:?}");
    }
}

#[test]
fn infinite_loop_at_top_level_is_a_fault() {
    let (notices, faults) = cross_milestone("\nloop {}");
    assert_eq!(notices.len(), 1);
    assert!(faults[0].starts_with("team.rhai:2: ") && faults[0].contains("infinite loop"), "{faults:?}");
}
