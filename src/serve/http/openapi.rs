//! The OpenAPI document. Its schemas come from the types that the server reads and writes.

use serde_json::{Map, Value, json};
use utoipa::{OpenApi, ToSchema};

use super::error::Failure;
use super::json::{MatchRequest, SetRequest, TransferRequest};
use super::{Call, Health};

#[derive(OpenApi)]
#[openapi(components(schemas(MatchRequest, TransferRequest, SetRequest, Health, Failure)))]
struct Schemas;

const FAILURES: [(u16, &str); 9] = [
    (400, "The body is malformed."),
    (401, "The API key is missing or wrong."),
    (413, "The request is past a limit."),
    (415, "The content type or the image format is unknown."),
    (422, "A field is unknown, missing or wrong."),
    (429, "The queue is full. Retry-After says when to try again."),
    (500, "The server failed."),
    (503, "The server is starting or stopping."),
    (504, "The request's deadline passed."),
];

pub fn document() -> Value {
    let key = json!([{}, {"key": []}]);
    let post = |id: &str, summary: &str, call, request: Value, reply: Value| {
        let content =
            json!({"application/json": request, "multipart/form-data": {"schema": form(call)}});
        let (body, responses) =
            (json!({"required": true, "content": content}), responses(reply, |_| true));
        json!({"post": {"operationId": id, "summary": summary, "security": key, "requestBody": body, "responses": responses}})
    };
    let get = |id: &str, summary: &str, responses: Value| json!({"get": {"operationId": id, "summary": summary, "responses": responses}});
    let probe = || responses(schema::<Health>(), |status| status == 503);
    let text = json!({"200": {"description": "The metrics.", "content": {"text/plain": {"schema": {"type": "string"}}}}});

    let mut document = json!(Schemas::openapi());
    let answers: Map<String, Value> =
        serde_json::from_str(include_str!("schemas.json")).unwrap_or_default();
    for (name, schema) in answers {
        document["components"]["schemas"][name] = schema;
    }
    document["info"] = json!({"title": "edsgm", "version": env!("CARGO_PKG_VERSION"), "description": env!("CARGO_PKG_DESCRIPTION")});
    document["components"]["securitySchemes"] =
        json!({"key": {"type": "http", "scheme": "bearer"}});
    document["paths"] = json!({
        "/match": post("match", "Match the keypoints of two photos", Call::Match, schema::<MatchRequest>(), named_schema("Matching")),
        "/transfer": post("transfer", "Find the source's keypoints in a photo that has none", Call::Transfer, schema::<TransferRequest>(), named_schema("Transfer")),
        "/match/set": post("matchSet", "Find cycle-consistent tracks through many photos", Call::Set, schema::<SetRequest>(), named_schema("Tracks")),
        "/info": get("info", "What is serving, and its limits", responses(named_schema("Info"), |status| [401, 503].contains(&status))),
        "/healthz": get("health", "Whether the server is alive", probe()),
        "/readyz": get("readiness", "Whether the server is ready for work", probe()),
        "/metrics": get("metrics", "Prometheus metrics", text),
    });
    document["paths"]["/info"]["get"]["security"] = key;
    document
}

fn schema<T: ToSchema>() -> Value {
    named_schema(&T::name())
}

fn named_schema(name: &str) -> Value {
    json!({"schema": {"$ref": format!("#/components/schemas/{name}")}})
}

fn responses(success: Value, may_fail_with: impl Fn(u16) -> bool) -> Value {
    let failures = FAILURES.into_iter().filter(|(status, _)| may_fail_with(*status));
    let all = failures.map(|(status, why)| (status, why, schema::<Failure>())).chain([(
        200,
        "The answer.",
        success,
    )]);
    all.map(|(status, why, body)| {
        (status.to_string(), json!({"description": why, "content": {"application/json": body}}))
    })
    .collect()
}

fn form(call: Call) -> Value {
    let (mut properties, mut required) = (Map::new(), Vec::new());
    for &field in call.form_fields() {
        let (is_required, schema) = match field.rsplit('_').next() {
            Some("image") => (true, json!({"type": "string", "format": "binary"})),
            Some("keypoints") => {
                (true, json!({"type": "string", "description": "JSON: [[x, y], ...]"}))
            }
            Some("bbox") => {
                (false, json!({"type": "string", "description": "JSON: [x0, y0, x1, y1]"}))
            }
            _ => (false, json!({"type": "boolean"})),
        };
        required.extend(is_required.then_some(field));
        let repeated = matches!(call, Call::Set);
        properties.insert(
            field.to_owned(),
            if repeated { json!({"type": "array", "items": schema}) } else { schema },
        );
    }
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}
