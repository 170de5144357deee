//! An evaluation as one HTML page that needs no other file.

use std::fmt::Write;
use std::io::Cursor;

use anyhow::Result;
use html_escape::encode_text;
use plotters::prelude::*;

use super::{CategoryScore, Evaluation};
use crate::draw::{self, Panel};
use crate::train::fit::Progress;

const TILE: u32 = 240;
const STYLE: &str = "body{font:15px system-ui,sans-serif;max-width:1040px;margin:2em auto;padding:0 1em}\
    figure{display:inline-block;margin:4px;max-width:488px;vertical-align:top}img,svg{max-width:100%}";

/// `history` is the run that trained the model, where it is known.
pub fn html_report(evaluation: &Evaluation, history: &[Progress]) -> Result<String> {
    let title =
        encode_text(&format!("{} on {}", evaluation.model, evaluation.dataset)).into_owned();
    let mut page = format!(
        "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\"><title>{title}</title><style>{STYLE}</style>\n"
    );
    writeln!(page, "<h1>{title}</h1><pre>{}</pre>", encode_text(&evaluation.to_string()))?;
    if !history.is_empty() {
        let curve = |value: fn(&Progress) -> Option<f64>| {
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
        let mut ranked = Vec::from_iter(0..category.outcomes.len());
        ranked.sort_by(|&a, &b| {
            category.outcomes[b].score().total_cmp(&category.outcomes[a].score())
        });
        writeln!(page, "<h3>{}</h3>", encode_text(&category.category))?;
        for &index in ranked.first().into_iter().chain(ranked.last()) {
            page += &figure(category, index)?;
        }
    }
    Ok(page + "</html>\n")
}

fn figure(category: &CategoryScore, index: usize) -> Result<String> {
    let (trials, outcome) = (&category.trials, &category.outcomes[index]);
    let sides = &trials.pairs[index].sides;
    let [source, target] = sides.each_ref().map(|side| {
        let sample = &trials.samples[side.sample];
        sample.object.with_photo(|photo| {
            Ok(Panel::on(
                sample.view.render(photo, [TILE; 2])?,
                sample.view.crop,
                &trials.points(side),
            ))
        })
    });
    let links: Vec<_> = outcome
        .matches
        .iter()
        .map(|&(link, _, right)| (link, if right { draw::GREEN } else { draw::RED }))
        .collect();
    let mut jpeg = Cursor::new(Vec::new());
    draw::pair(&[source?, target?], &links)?.write_to(&mut jpeg, image::ImageFormat::Jpeg)?;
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

/// An SVG line chart of a value against the step. With no points, nothing.
fn chart(name: &str, points: &[(usize, f64)]) -> Result<String> {
    let mut svg = String::new();
    if let Some(&(last_step, _)) = points.last() {
        let (low, high) = points
            .iter()
            .fold((f64::MAX, f64::MIN), |(low, high), point| (low.min(point.1), high.max(point.1)));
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
