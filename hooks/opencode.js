// Written by 'git ckpt install opencode', and removed by 'git ckpt uninstall opencode'.
// It turns OpenCode's events into git ckpt's own. It throws only to refuse a call, since any exception does that.
import { spawn } from "node:child_process"

const [CLIENT, ...ARGUMENTS] = ["@CLIENT@"]
const REFUSED = 2
const MOST_BATCH = 2 << 20 // characters of transcript in one event

function run(event) {
  return new Promise((resolve) => {
    const child = spawn(CLIENT, [...ARGUMENTS, "agent", "opencode", event.event])
    const output = [], errors = []
    child.stdout.on("data", (chunk) => output.push(chunk))
    child.stderr.on("data", (chunk) => errors.push(chunk))
    child.stdin.on("error", () => {})
    child.on("error", () => resolve({}))
    child.on("close", (status) => {
      if (status === REFUSED) return resolve({ decision: "deny", reason: Buffer.concat(errors).toString() })
      try {
        resolve(JSON.parse(Buffer.concat(output).toString()))
      } catch {
        resolve({})
      }
    })
    child.stdin.end(JSON.stringify(event))
  })
}

export const GitCkpt = async ({ client, directory }) => {
  const sessions = new Map() // id => a promise of its info
  const unsent = new Map() // for each conversation that git ckpt has heard of, the records that it lacks, by id
  const running = new Map() // call id => call
  let queue = Promise.resolve()

  async function rootOf(id) {
    if (!sessions.has(id)) sessions.set(id, client.session.get({ path: { id } }).then((reply) => reply.data, () => {}))
    const parent = (await sessions.get(id))?.parentID
    return parent ? rootOf(parent) : id
  }

  async function history(id) {
    const messages = await client.session.messages({ path: { id } }).then((reply) => reply.data, () => {})
    const records = (messages ?? []).flatMap(({ info, parts }) => [{ message: info }, ...parts.map((part) => ({ part }))])
    return [{ session: await sessions.get(id) }, ...records]
  }

  async function deliver(sessionID, fields) {
    const conversation = await rootOf(sessionID)
    const common = { version: 1, conversation, cwd: directory, subagent: conversation === sessionID ? "" : sessionID }
    let starts_over = !unsent.has(conversation), records = [], size = 0
    const changed = [...(unsent.get(conversation)?.values() ?? [])]
    unsent.set(conversation, new Map())
    for (const record of starts_over ? await history(conversation) : changed) {
      if (size > MOST_BATCH) {
        await run({ ...common, event: "record", starts_over, records })
        ;[starts_over, records, size] = [false, [], 0]
      }
      records.push(record)
      size += JSON.stringify(record).length
    }
    return run({ ...common, ...fields, starts_over, records })
  }

  const send = (sessionID, fields) => (queue = queue.then(() => deliver(sessionID, fields)).catch(() => ({})))
  const note = (kind, value) => unsent.get(value.sessionID)?.set(value.id, { [kind]: structuredClone(value) })

  function finish(sessionID, id, fields) {
    const call = running.get(id)
    return running.delete(id) ? send(sessionID, { event: "after", call, ...fields }) : {}
  }

  return {
    "chat.message": async ({ sessionID }, { message, parts }) => {
      const typed = parts.filter((part) => part.type === "text" && !part.synthetic)
      const start = unsent.has(sessionID) ? {} : await send(sessionID, { event: "start" })
      const answer = await send(sessionID, { event: "prompt", prompt: typed.map((part) => part.text).join("\n") })
      const text = [start.context, answer.context].filter(Boolean).join("\n\n")
      if (text && parts.length) {
        const id = parts.at(-1).id + "z" // parts are ordered by id
        parts.push({ id, sessionID, messageID: message.id, type: "text", text, synthetic: true })
      }
    },

    "tool.execute.before": async ({ tool, sessionID, callID }, { args }) => {
      const call = { id: callID, tool, input: args }
      const answer = await send(sessionID, { event: "before", call })
      if (answer.decision) throw new Error(answer.reason)
      running.set(callID, call)
    },

    "tool.execute.after": async ({ sessionID, callID }, result) => {
      const can_hear = typeof result?.output === "string"
      const { context } = await finish(sessionID, callID, { exit: result?.metadata?.exit ?? 0, can_hear })
      if (context) result.output += `\n\n${context}`
    },

    event: async ({ event: { type, properties } }) => {
      if (type === "message.updated") note("message", properties.info)
      if (type === "message.removed" || type === "message.part.removed") unsent.delete(properties.sessionID)
      if (type === "session.idle") await send(properties.sessionID, { event: "stop" })
      if (type === "message.part.updated") {
        const { part } = properties
        note("part", part)
        // A call that fails or is refused gets no "tool.execute.after".
        if (part.state?.status !== "error") return
        const refused = /^(Error: )?The user (rejected permission|has specified a rule)/.test(part.state.error)
        await finish(part.sessionID, part.callID, { exit: 1, refused, can_hear: false })
      }
    },

    dispose: () => queue,
  }
}
