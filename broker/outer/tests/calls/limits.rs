use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use futures::future::join_all;
use loadline_wire::Denial;
use percent_encoding::percent_decode_str;
use proptest::{
    collection::vec,
    prelude::*,
    sample::select,
    test_runner::{RngSeed, TestRunner},
};
use serde_json::json;

use crate::harness::*;

#[tokio::test]
async fn call_257_is_not_sent_even_when_all_come_at_once() {
    let api = Api::ok().await;
    let broker = api.broker(json!({}));
    let replies = join_all((0..257).map(|_| get(&broker, "/items"))).await;
    assert!(replies[..256].iter().all(|reply| reply.status == 200));
    assert_eq!((replies[256].status, api.targets().len()), (429, 256));
    let calls = broker.into_trace().summary();
    assert_eq!((calls.total, calls.denied, calls.routes[0].count), (257, 1, 256));
}

#[tokio::test]
async fn a_denied_attempt_spends_the_budget_wherever_it_was_denied() {
    let api = Api::ok().await;
    let broker = api.broker(json!({"maxCallsPerRun": 2}));
    broker.call(1, Err(Denial::NoRoute)).await;
    assert_eq!(get(&broker, "/admin").await.status, 403);
    assert_eq!((get(&broker, "/items").await.status, api.targets().len()), (429, 0));
}

#[tokio::test]
async fn a_routes_cap_is_charged_whatever_the_case_of_the_path() {
    let api = Api::ok().await;
    let broker =
        api.broker(json!({"allow": [{"route": "POST /orders", "maxCallsPerRun": 1}, {"route": "POST /Orders"}]}));
    assert_eq!(post(&broker, "/Orders", "{}").await.status, 200);
    assert_eq!((post(&broker, "/orders", "{}").await.status, api.targets().len()), (429, 1));
}

#[tokio::test]
async fn a_body_over_the_routes_limit_or_the_runs_is_not_sent_in_part() {
    let api = Api::ok().await;
    let broker =
        api.broker(json!({"allow": [{"route": "POST /orders", "maxRequestBytes": 4}], "maxRequestBytesPerRun": 6}));
    let mut statuses = vec![];
    for body in ["12345", "1234", "123", "12"] {
        statuses.push(post(&broker, "/orders", body).await.status);
    }
    assert_eq!(statuses, [413, 200, 413, 200]);
    assert_eq!(api.seen.lock().iter().map(|request| request.body().len()).collect::<Vec<_>>(), [4, 2]);
}

#[tokio::test]
async fn a_grant_that_is_withdrawn_stays_ended() {
    let (api, admitted) = (Api::ok().await, Arc::new(AtomicBool::new(true)));
    let asked = admitted.clone();
    let broker = broker(load(&api.url, json!({}), TOKEN).unwrap(), move || asked.load(SeqCst));
    let mut statuses = vec![];
    for now in [true, false, true] {
        admitted.store(now, SeqCst);
        statuses.push(get(&broker, "/items").await.status);
    }
    assert_eq!((statuses, api.targets().len()), (vec![200, 403, 403], 1));
}

/// What the most careless server could make of a path: decoded twice, with every separator and dot segment obeyed.
fn carelessly_read(path: &str) -> Vec<String> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let decoded = decode(&decode(path)).replace(['\\', '／'], "/").replace('．', ".");
    let mut segments = vec![];
    for segment in decoded.split(['?', '#', '\0']).next().unwrap().split('/') {
        match segment.split(';').next().unwrap().trim() {
            "" | "." => {}
            ".." => drop(segments.pop()),
            name => segments.extend(name.split(':').map(str::to_owned)),
        }
    }
    segments
}

#[test]
fn no_accepted_path_reaches_the_server_as_another_route() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let api = runtime.block_on(Api::ok());
    let allow = json!([{"route": "GET /items/*"}, {"route": "GET /items/*/stock"}]);
    let broker = api.broker(json!({"baseUrl": format!("{}/v2", api.url), "allow": allow, "maxCallsPerRun": 100_000}));
    let pieces = "a a a b@c stock /stock . .. / \\ ; : ? # % + %20 %25 %2e %2E %2f %5c %3b %3f %00 2f 2e %C3%A9 %EF%BC%8F %EF%BC%8E é";
    let tails = vec(select(pieces.split(' ').collect::<Vec<_>>()), 1..5);
    let config =
        ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 4000, failure_persistence: None, ..Default::default() };
    let judged = TestRunner::new(config).run(&tails, |tail| {
        let (path, before) = (format!("/items/{}", tail.concat()), api.seen.lock().len());
        if runtime.block_on(get(&broker, &path)).status != 200 {
            prop_assert_eq!(api.seen.lock().len(), before);
            return Ok(());
        }
        let arrived = api.seen.lock()[before].uri().to_string();
        prop_assert_eq!(&arrived, &format!("/v2{path}"));
        let read = carelessly_read(&arrived);
        prop_assert_eq!(read.len(), path.matches('/').count() + 1, "{:?}", read);
        prop_assert!(read[..2] == ["v2", "items"] && read.get(3).is_none_or(|last| last == "stock"));
        Ok(())
    });
    judged.unwrap();
    assert!(api.targets().len() > 200, "too few paths were accepted to show anything");
}
