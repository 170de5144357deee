//! The OpenAPI document. Requests are described from the calls' fields, and the rest in `schemas.json`.

use serde_json::{Map, Value, json};

use super::endpoint::{Endpoint, FORM, JSON};
use super::form;
use crate::serve::calls::{Field, Keypoints, Kind};
use crate::serve::error::Code;

const FAILURES: [(u16, &str); 10] = [
    (400, "The body is malformed."),
    (401, "The API key is missing or wrong."),
    (408, "The upload stalled."),
    (413, "The request is past a limit."),
    (415, "The content type or the image format is unknown."),
    (422, "A field is unknown, missing or wrong."),
    (429, "The queue is full. Retry-After says when to try again."),
    (500, "The server failed."),
    (503, "The server is starting or stopping."),
    (504, "The request's deadline passed."),
];

pub fn document(endpoints: &[Endpoint]) -> serde_json::Result<Value> {
    let optional_key = json!([{}, {"key": []}]);
    let get = |id: &str, summary: &str, responses: Value| json!({"get": {"operationId": id, "summary": summary, "responses": responses}});
    let info = responses(JSON, "Info", |status| [401, 503].contains(&status));
    let probe = || responses(JSON, "Health", |status| status == 503);
    let metrics = responses("text/plain", "Metrics", |_| false);
    let mut paths = json!({
        "/info": get("info", "What is serving, and its limits", info),
        "/healthz": get("health", "Whether the server is alive", probe()),
        "/readyz": get("readiness", "Whether the server is ready for work", probe()),
        "/metrics": get("metrics", "Prometheus metrics", metrics),
    });
    paths["/info"]["get"]["security"] = optional_key.clone();

    let mut schemas: Value = serde_json::from_str(include_str!("schemas.json"))?;
    schemas["Code"] = json!({"type": "string", "enum": Code::ALL});
    for Endpoint { operation, fields, answer_type, .. } in endpoints {
        schemas[operation.request_schema] = json_schema(fields);
        let content = json!({
            JSON: {"schema": reference(operation.request_schema)},
            FORM: {"schema": form_schema(fields)},
        });
        paths[operation.path] = json!({"post": {
            "operationId": operation.id,
            "summary": operation.summary,
            "security": optional_key,
            "requestBody": {"required": true, "content": content},
            "responses": responses(answer_type, operation.answer_schema, |_| true),
        }});
    }
    Ok(json!({
        "openapi": "3.1.0",
        "info": {
            "title": "edsgm",
            "version": env!("CARGO_PKG_VERSION"),
            "description": env!("CARGO_PKG_DESCRIPTION"),
        },
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }))
}

fn reference(schema: &str) -> Value {
    json!({"$ref": format!("#/components/schemas/{schema}")})
}

fn responses(content_type: &str, schema: &str, may_fail_with: impl Fn(u16) -> bool) -> Value {
    let response = |description: &str, content_type: &str, schema: &str| json!({"description": description, "content": {content_type: {"schema": reference(schema)}}});
    let mut responses = json!({"200": response("The answer.", content_type, schema)});
    for (status, cause) in FAILURES.into_iter().filter(|(status, _)| may_fail_with(*status)) {
        responses[status.to_string()] = response(cause, JSON, "Failure");
    }
    responses
}

fn object(properties: Map<String, Value>, required: Vec<String>) -> Value {
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

fn json_schema(fields: &[Field]) -> Value {
    let photo = |keypoints| {
        reference(match keypoints {
            Keypoints::Required => "Side",
            Keypoints::MayBeAbsent => "Source",
            Keypoints::Forbidden => "Unlabelled",
        })
    };
    let mut properties = Map::new();
    let mut required = Vec::new();
    for field in fields {
        let mut schema = match field.kind {
            Kind::Photo(keypoints) => photo(keypoints),
            Kind::Photos(list) => {
                json!({"type": "array", "items": photo(list.keypoints), "minItems": list.least})
            }
            Kind::Flag => json!({"type": "boolean"}),
            Kind::File | Kind::Name => json!({"type": "string"}),
            Kind::Names => json!({"type": "array", "items": {"type": "string"}}),
        };
        if field.required {
            required.push(field.name.to_owned());
        } else if let Some(kind) = schema.get_mut("type") {
            *kind = json!([kind, "null"]);
        } else {
            schema = json!({"oneOf": [schema, {"type": "null"}]});
        }
        schema["description"] = json!(field.description);
        properties.insert(field.name.to_owned(), schema);
    }
    object(properties, required)
}

fn form_schema(fields: &'static [Field]) -> Value {
    let text = |description: &str| json!({"type": "string", "description": description});
    let mut properties = Map::new();
    let mut required = Vec::new();
    for form::Input { name, field, photo_part } in form::inputs(fields) {
        let mut schema = match (photo_part, field.kind) {
            (Some("keypoints"), _) => text("JSON: [[x, y], ...]"),
            (Some("bbox"), _) => text("JSON: [x0, y0, x1, y1]"),
            (_, Kind::Photo(_) | Kind::Photos(_) | Kind::File) => {
                json!({"type": "string", "format": "binary"})
            }
            (_, Kind::Flag) => json!({"type": "boolean"}),
            (_, Kind::Name) => text(field.description),
            (_, Kind::Names) => text(r#"JSON: ["name", ...]"#),
        };
        if let Kind::Photos(_) = field.kind {
            schema = json!({"type": "array", "items": schema});
        }
        if field.required && photo_part != Some("bbox") {
            required.push(name.clone());
        }
        properties.insert(name, schema);
    }
    object(properties, required)
}
