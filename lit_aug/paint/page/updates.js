// Whatever changes the state calls `changed`, and each part of the page then shows it.
export const $ = (id) => document.getElementById(id);
export const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

const listeners = [];
export const onChange = (listener) => listeners.push(listener);
export const changed = () => listeners.forEach((listener) => listener());

export const jobs = []; // what is under way, in words

export async function during(job, action) {
  jobs.push(job);
  changed();
  try {
    return await action();
  } finally {
    jobs.splice(jobs.indexOf(job), 1);
    changed();
  }
}
