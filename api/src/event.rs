use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
    jiff::Timestamp,
};

/// The API server's limit.
const MAX_NOTE_BYTES: usize = 1024;

/// A Kubernetes Event, from one `instance` of one of Loadline's components.
pub fn event(
    about: ObjectReference,
    component: &str,
    instance: &str,
    is_normal: bool,
    reason: &str,
    note: &str,
) -> Event {
    let (now, name) = (Timestamp::now(), about.name.as_deref().unwrap_or_default());
    let name =
        format!("{}.{:x}", name[..name.floor_char_boundary(200)].trim_end_matches(['-', '.']), now.as_nanosecond());
    Event {
        metadata: ObjectMeta { name: Some(name), ..ObjectMeta::default() },
        event_time: Some(MicroTime(now)),
        regarding: Some(about),
        action: Some("Report".into()),
        type_: Some(if is_normal { "Normal" } else { "Warning" }.into()),
        reason: Some(reason.to_owned()),
        note: Some(note[..note.floor_char_boundary(MAX_NOTE_BYTES)].to_owned()),
        reporting_controller: Some(format!("loadline.dev/{component}")),
        reporting_instance: Some(instance.to_owned()),
        ..Event::default()
    }
}
