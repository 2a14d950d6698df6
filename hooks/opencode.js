// Written by 'git ckpt install opencode', and removed by 'git ckpt uninstall opencode'.
// It turns OpenCode's events into git ckpt's own. It throws only to refuse a call, since any exception does that.
// The one file serves both kinds of OpenCode: version 1 calls `server`, and version 2 calls `setup`.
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

// Sends an event with more of the transcript, of which a long one takes several events.
async function runWithRecords(common, fields, allRecords, starts_over) {
  let records = [], size = 0
  for (const record of allRecords) {
    if (size > MOST_BATCH) {
      await run({ ...common, event: "record", starts_over, records })
      ;[starts_over, records, size] = [false, [], 0]
    }
    records.push(record)
    size += JSON.stringify(record).length
  }
  return run({ ...common, ...fields, starts_over, records })
}

// Gives a function that sends events one after another, and never fails. `deliver(session, fields)` sends one.
function inOrder(deliver) {
  let queue = Promise.resolve()
  const send = (sessionID, fields) => (queue = queue.then(() => deliver(sessionID, fields)).catch(() => ({})))
  return { send, drained: () => queue }
}

function commonFields(conversation, sessionID, cwd) {
  return { version: 1, conversation, cwd, subagent: conversation === sessionID ? "" : sessionID }
}

async function server({ client, directory }) {
  const sessions = new Map() // id => a promise of its info
  const unsent = new Map() // for each conversation that git ckpt has heard of, the records that it lacks, by id
  const running = new Map() // call id => call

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
    const isNew = !unsent.has(conversation)
    const changed = [...(unsent.get(conversation)?.values() ?? [])]
    unsent.set(conversation, new Map())
    const records = isNew ? await history(conversation) : changed
    return runWithRecords(commonFields(conversation, sessionID, directory), fields, records, isNew)
  }

  const { send, drained } = inOrder(deliver)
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

    dispose: drained,
  }
}

async function setup({ session, tool, event }) {
  if (!(session?.hook && tool?.hook)) return // late versions of OpenCode 1 call this too, with less
  const heard = new Set() // the sessions that this plugin has had an event of
  const sent = new Map() // for each conversation, the JSON of the messages that git ckpt has, by id

  async function rootOf(sessionID) {
    const info = await session.get({ sessionID })
    return info.parentID ? rootOf(info.parentID) : info
  }

  async function deliver(sessionID, fields) {
    heard.add(sessionID)
    const root = await rootOf(sessionID)
    const { location } = root.id === sessionID ? root : await session.get({ sessionID })
    const messages = await session.context({ sessionID: root.id }).catch(() => [])
    const before = sent.get(root.id), now = new Map(messages.map((each) => [each.id, JSON.stringify(each)]))
    const starts_over = !before || [...before.keys()].some((id) => !now.has(id)) // reverted, or compacted
    const changed = messages.filter((each) => starts_over || before.get(each.id) !== now.get(each.id))
    sent.set(root.id, now)
    const records = [...(starts_over ? [{ info: root }] : []), ...changed.map((entry) => ({ entry }))]
    return runWithRecords(commonFields(root.id, sessionID, location.directory), fields, records, starts_over)
  }

  const { send, drained } = inOrder(deliver)

  await session.hook("prompt", async ({ sessionID, prompt }) => {
    const start = heard.has(sessionID) ? {} : await send(sessionID, { event: "start" })
    const answer = await send(sessionID, { event: "prompt", prompt: prompt.text })
    for (const text of [start.context, answer.context]) if (text) prompt.text += `\n\n${text}`
  })

  await tool.hook("execute.before", async ({ tool, sessionID, id, input }) => {
    const answer = await send(sessionID, { event: "before", call: { id, tool, input } })
    if (answer.decision) throw new Error(answer.reason)
  })

  await tool.hook("execute.after", async (ended) => {
    const { tool, sessionID, id, input, result } = ended
    const exit = ended.status === "completed" ? (result.metadata?.exit ?? 0) : 1
    const can_hear = Array.isArray(result?.content)
    const { context } = await send(sessionID, { event: "after", call: { id, tool, input }, exit, can_hear })
    if (context) ended.result = { ...result, content: [...result.content, { type: "text", text: context }] }
  })

  // OpenCode waits for this hook, but skips it after an interruption or a failure.
  await session.hook("experimental.idle", ({ sessionID }) => send(sessionID, { event: "stop" }).then(() => {}))
  const unloaded = new AbortController()
  async function followEvents() {
    for await (const { type, data } of event.subscribe({ signal: unloaded.signal })) {
      const isCutShort = type === "session.execution.interrupted" || type === "session.execution.failed"
      if (isCutShort && heard.has(data.sessionID)) await send(data.sessionID, { event: "stop" })
    }
  }
  followEvents().catch(() => {})

  return async () => {
    unloaded.abort()
    await drained()
  }
}

export default { id: "git-ckpt", server, setup }
