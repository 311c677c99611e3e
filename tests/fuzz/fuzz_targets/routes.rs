//! Three lines: a route, a target and a body. A permit is plain ASCII, with its route's segments and no dot segment.

#![no_main]

use loadline_policy::Policy;
use loadline_wire::{Call, Rule};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut lines = text.splitn(3, '\n').map(str::to_owned);
    let [route, target, body] = [(); 3].map(|()| lines.next().unwrap_or_default());
    let rule = |route| Rule { route, query: vec!["page".into()], content_types: vec![], max_request_bytes: 999 };
    let Ok(policy) = Policy::new(vec![rule(route), rule("POST /items/*".into())], vec![]) else { return };
    let headers = vec![("content-type".into(), "application/json".into())];
    if let Ok(permit) = policy.judge(Call { id: 0, method: "POST".into(), target, headers }, body.into()) {
        let (route, target) = (policy.rule(permit.route()).0, &permit.call().target);
        let path = target.split('?').next().unwrap();
        assert!(target.bytes().all(|byte| byte.is_ascii_graphic()) && permit.could_reach(route));
        assert!(!["%2f", "%5c", "%2e", "%25"].iter().any(|escape| path.to_lowercase().contains(escape)));
        assert!(path.split('/').all(|segment| segment != "." && segment != ".."));
        assert_eq!(path.matches('/').count(), route.path().matches('/').count());
    }
});
