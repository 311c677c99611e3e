//! The fixtures came from a cluster running format 1. Every later release must open them as they are.

#![cfg(test)]

use std::path::Path;

use loadline_attest::{
    bundle::{self, Order, Verdict},
    entry::Entry,
    keys::{self, SigningKey},
};
use proptest::{prelude::*, sample::Index, test_runner::RngSeed};
use serde_json::{Value, json};

/// Three calls and the closing record.
const SESSION: &str = include_str!("fixtures/session-v1.jsonl");
/// As kubectl lists them: that session and its calls, another session and its call, and a single run.
const STORED: &str = include_str!("fixtures/stored-v1.json");

fn verify(text: &str, order: Order) -> Result<Verdict, String> {
    let key = keys::read_public(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/key.pub")).unwrap();
    bundle::verify(text.as_bytes(), &[key], order).map_err(|error| format!("{error:#}"))
}

fn stored(name: &str) -> Value {
    bundle::values(STORED.as_bytes()).map(Result::unwrap).find(|resource| resource["metadata"]["name"] == name).unwrap()
}

/// A digit is that line of the session, `o` the other session's call, and `s` the single run.
fn arranged(plan: &str) -> String {
    let line = |letter: char| match letter {
        'o' => stored("other-1").to_string(),
        's' => stored("single").to_string(),
        digit => SESSION.lines().nth(digit.to_digit(10).unwrap() as usize - 1).unwrap().to_owned(),
    };
    plan.chars().map(|letter| line(letter) + "\n").collect()
}

#[test]
fn what_format_1_stored_still_verifies() {
    assert_eq!(verify(SESSION, Order::Strict), Ok(Verdict { runs: 3, complete_sessions: 1, ..Verdict::default() }));
    assert_eq!(verify(&SESSION.replace('\n', "\r\n\r\n"), Order::Strict), verify(SESSION, Order::Strict));
    assert_eq!(verify(STORED, Order::Any), Ok(Verdict { runs: 5, complete_sessions: 2, ..Verdict::default() }));
}

#[test]
fn a_broken_chain_is_refused_with_the_call_at_fault() {
    for (plan, fault) in [
        ("234", "call 1 is missing"),
        ("134", "call 2 is missing"),
        ("124", "call 3 is missing"),
        ("4", "call 1 is missing"),
        ("2134", "call 2 (agents/call-2) is reordered"),
        ("1243", "call 3 (agents/call-3) is reordered"),
        ("12234", "agents/call-2 is repeated"),
        ("12344", "agents/analysis is repeated"),
        ("12o34", "agents/other-1 is foreign"),
        ("o234", "agents/other-1 is foreign"),
        ("123s4", "agents/single is foreign"),
        ("", "no signed record"),
    ] {
        let error = verify(&arranged(plan), Order::Strict).unwrap_err();
        assert!(error.contains(fault), "{plan}: {error}");
    }
    let altered = verify(&SESSION.replace(r#""stdout":"42\n""#, r#""stdout":"43\n""#), Order::Strict).unwrap_err();
    assert!(altered.contains("call-2") && altered.contains("altered") && altered.contains("resultSha256"), "{altered}");
}

#[test]
fn a_forged_result_cannot_shelter_behind_a_signed_one() {
    let honest = stored("single");
    let forged = |extra: Value, has_kind: bool| {
        let mut forged = honest.clone();
        forged["status"]["result"]["stdout"] = json!("forged");
        let fields = forged.as_object_mut().unwrap();
        fields.retain(|field, _| has_kind || field != "kind");
        fields.extend(extra.as_object().unwrap().clone());
        format!("{SESSION}{forged}")
    };
    for extra in [
        json!({"items": [honest]}),
        json!({"items": []}),
        json!({"level": "INFO"}),
        honest["status"]["attestation"].clone(),
    ] {
        for has_kind in [true, false] {
            assert!(verify(&forged(extra.clone(), has_kind), Order::Any).is_err(), "{extra}");
        }
    }
}

#[test]
fn a_listing_may_hold_runs_that_were_refused() {
    let listing = format!("{STORED}{}", json!({"kind": "SandboxRun", "status": {"phase": "Refused"}}));
    assert_eq!(verify(&listing, Order::Any).map(|verdict| (verdict.runs, verdict.unfinished)), Ok((5, 1)));
}

#[test]
fn any_order_forgives_order_and_repeats_but_no_gap() {
    assert_eq!(verify(&arranged("43s2121"), Order::Any).unwrap().runs, 4);
    assert!(verify(&arranged("431"), Order::Any).unwrap_err().contains("call 2 is missing"));
}

#[test]
fn a_session_without_its_end_is_not_proven_complete() {
    assert!(verify(&arranged("123"), Order::Strict).unwrap().unproven[0].contains("not proven complete"));
}

#[test]
fn a_record_below_its_floor_is_not_signed_even_with_its_digests_made_good() {
    let mut run = stored("single");
    run["status"]["isolation"] = json!("process");
    let record = run["status"]["record"].as_object_mut().unwrap();
    record.insert("isolation".into(), json!("process"));
    record.remove("sha256");
    record.insert("sha256".into(), json!(loadline_api::digest(record)));
    assert!(Entry::check(&run).err().unwrap().to_string().contains("below the floor"));
}

#[test]
fn a_call_that_another_key_signed_is_refused() {
    let entry = Entry::check(&stored("call-2")).unwrap();
    let resigned = entry.to_line(&entry.sign(&SigningKey::from_bytes(&[7; 32])));
    let error = verify(&(arranged("1") + &resigned + &arranged("34")), Order::Strict).unwrap_err();
    assert!(error.contains("entry 2") && error.contains("none of the given keys"), "{error}");
}

/// A line's meaning, without the two things that no signature covers.
fn signed_content(text: &str) -> Vec<Value> {
    let signed = |mut line: Value| {
        line["apiVersion"] = Value::Null;
        line["status"]["attestation"]["signatures"] = line["status"]["attestation"]["signatures"][0]["sig"].take();
        let parts = ["kind", "metadata", "status"].map(|part| line[part].clone());
        json!([parts, line["spec"].as_object().filter(|spec| !spec.is_empty())])
    };
    bundle::values(text.as_bytes()).map(|line| signed(line.unwrap())).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 400, failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_change_to_signed_content_verifies(place: Index, removed in 0..3_usize, inserted in "[ -~]{0,2}|\"x\":1,") {
        let (mut changed, start) = (SESSION.to_owned(), place.index(SESSION.len() - 2));
        changed.replace_range(start..start + removed, &inserted);
        if verify(&changed, Order::Strict).is_ok_and(|verdict| verdict.unproven.is_empty()) {
            prop_assert_eq!(signed_content(&changed), signed_content(SESSION));
        }
    }
}
