//! An evaluation as one HTML page that needs no other file.

use std::fmt::Write;
use std::io::Cursor;

use anyhow::Result;
use html_escape::encode_text;
use plotters::prelude::*;

use super::pairs::{CategoryOutcomes, Evaluation};
use super::trials::{Sample, SamplePoints};
use crate::draw::{self, Panel};
use crate::train::history::Entry;

const TILE: u32 = 240;
const STYLE: &str = "body{font:15px system-ui,sans-serif;max-width:1040px;margin:2em auto;padding:0 1em}\
    figure{display:inline-block;margin:4px;max-width:488px;vertical-align:top}img,svg{max-width:100%}";

/// `history` is that of the run that trained the model. It is empty if that run is not known.
pub fn html_report(evaluation: &Evaluation, history: &[Entry]) -> Result<String> {
    let title =
        encode_text(&format!("{} on {}", evaluation.model, evaluation.dataset)).into_owned();
    let mut page = format!(
        "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\"><title>{title}</title><style>{STYLE}</style>\n"
    );
    writeln!(page, "<h1>{title}</h1><pre>{}</pre>", encode_text(&evaluation.to_string()))?;
    if !history.is_empty() {
        let curve = |value: fn(&Entry) -> Option<f64>| {
            history.iter().filter_map(|entry| Some((entry.step, value(entry)?))).collect::<Vec<_>>()
        };
        writeln!(page, "<h2>Training</h2>{}", chart("loss", &curve(|entry| entry.loss))?)?;
        writeln!(page, "{}", chart("validation accuracy, %", &curve(|entry| entry.validation))?)?;
    }
    writeln!(
        page,
        "<h2>Best and worst pairs</h2><p>Right matches are green and wrong ones red.</p>"
    )?;
    for category in &evaluation.categories {
        let outcomes = &category.model;
        let mut ranked = Vec::from_iter(0..outcomes.len());
        ranked.sort_by(|&a, &b| outcomes[b].score().total_cmp(&outcomes[a].score()));
        writeln!(page, "<h3>{}</h3>", encode_text(&category.category))?;
        for &index in ranked.first().into_iter().chain(ranked.last()) {
            page += &figure(category, index)?;
        }
    }
    Ok(page + "</html>\n")
}

/// A picture of one pair's matches. It is empty if either photo fails.
fn figure(category: &CategoryOutcomes, index: usize) -> Result<String> {
    let trials = &category.trials;
    let outcome = &category.model[index];
    let sides = &trials.pairs[index].sides;
    let panel = |side: &SamplePoints| {
        let Sample { object, view, .. } = &trials.samples[side.sample];
        let pixels = object.with_photo_or_skip(|photo| view.render(photo, [TILE; 2]))?;
        Some(Panel::on(pixels, view.crop, &trials.points(side)))
    };
    let [Some(source), Some(target)] = sides.each_ref().map(panel) else {
        return Ok(String::new());
    };
    let colour = |is_right| if is_right { draw::GREEN } else { draw::RED };
    let links = outcome.matches.iter().map(|found| (found.keypoints, colour(found.is_right)));
    let picture = draw::pair(&[source, target], &Vec::from_iter(links))?;
    let mut jpeg = Cursor::new(Vec::new());
    picture.write_to(&mut jpeg, image::ImageFormat::Jpeg)?;
    let names = sides.each_ref().map(|side| {
        trials.samples[side.sample].object.photo.file_name().unwrap_or_default().to_string_lossy()
    });
    Ok(format!(
        "<figure><img alt=\"A matched pair\" src=\"data:image/jpeg;base64,{}\"><figcaption>{:.0}%: {}</figcaption></figure>\n",
        base64_simd::STANDARD.encode_to_string(jpeg.get_ref()),
        outcome.score(),
        encode_text(&names.join(" and ")),
    ))
}

/// An SVG line chart of a value against the step. It is empty if there are no points.
fn chart(name: &str, points: &[(usize, f64)]) -> Result<String> {
    let mut svg = String::new();
    if let Some(&(last_step, _)) = points.last() {
        let values = points.iter().map(|&(_, value)| value);
        let low = values.clone().fold(f64::MAX, f64::min);
        let high = values.fold(f64::MIN, f64::max);
        let margin = 0.05 * (high - low) + 1e-3;
        let area = SVGBackend::with_string(&mut svg, (500, 300)).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin(16)
            .set_left_and_bottom_label_area_size(50)
            .build_cartesian_2d(0..last_step.max(1), low - margin..high + margin)?;
        chart.configure_mesh().max_light_lines(1).x_desc("step").y_desc(name).draw()?;
        chart.draw_series(LineSeries::new(points.iter().copied(), BLUE.stroke_width(2)))?;
        area.present()?;
    }
    Ok(svg)
}
