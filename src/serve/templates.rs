//! The templates that the server was started with.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::ensure;

use super::config::ServeConfig;
use super::error::{ApiError, Code, excerpt};
use crate::labelling::Template;

pub struct NamedTemplates(BTreeMap<String, Arc<Template>>);

impl NamedTemplates {
    pub fn read(config: &ServeConfig) -> anyhow::Result<Self> {
        let mut templates = BTreeMap::new();
        for (name, file) in &config.template {
            let template = Arc::new(Template::read(file, &config.limits.scene.limits())?);
            ensure!(
                templates.insert(name.clone(), template).is_none(),
                "two templates are named {name:?}"
            );
        }
        Ok(Self(templates))
    }

    pub fn get(&self, name: &str) -> Result<Arc<Template>, ApiError> {
        self.0.get(name).cloned().ok_or_else(|| {
            let known = Vec::from_iter(self.0.keys());
            let message = format!(
                "there is no template named \"{}\", only {known:?}; start the server with --template NAME=FILE",
                excerpt(name)
            );
            Code::InvalidField.because(message).at("template_name")
        })
    }
}
