// Prints what isomorphic-git makes of the checkpoints in the current directory: node isomorphic_git.cjs OLD NEW
const fs = require("node:fs")
const git = require("isomorphic-git")

async function main(...refs) {
  const repo = { fs, dir: process.cwd() }
  const names = await git.listRefs({ ...repo, filepath: "refs/ckpt/saved" })
  const [{ commit }] = await git.log({ ...repo, ref: refs[1], depth: 1 })
  const changed = await git.walk({
    ...repo,
    trees: refs.map((ref) => git.TREE({ ref })),
    map: async (path, sides) => {
      const texts = await Promise.all(sides.map(async (side) => (await side?.content()) && Buffer.from(await side.content()).toString()))
      return texts[0] === texts[1] ? undefined : [path, ...texts]
    },
  })
  console.log(JSON.stringify({ names, message: commit.message, parents: commit.parent, changed }))
}

main(...process.argv.slice(2))
